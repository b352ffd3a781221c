#!/bin/bash
#SBATCH --chdir=run
#SBATCH --output=here.out

echo "started in $PWD, submitted from $SLURM_SUBMIT_DIR"
touch made-here
"$SLURM_SUBMIT_DIR"/report
