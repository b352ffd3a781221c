#!/bin/bash
#SBATCH --job-name=sweep
#SBATCH --array=10-30:10
#SBATCH --output=sweep_%A_%a.out
#SBATCH --time=5

echo "temperature $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_MIN to $SLURM_ARRAY_TASK_MAX"
./report
# One point does not converge.
[[ $SLURM_ARRAY_TASK_ID != 20 ]] || exit 4
