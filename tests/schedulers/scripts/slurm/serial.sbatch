#!/bin/bash
# No name and no output file: Slurm chooses both.
#SBATCH --time=00:05:00
#SBATCH --ntasks=1

echo "Job $SLURM_JOB_ID is called $SLURM_JOB_NAME"
echo "a warning" >&2
echo "done"
./report
