#!/bin/bash
# Runs again the one task that failed.
#SBATCH --array=7
#SBATCH --output=logs/task-%3a.log
#SBATCH --requeue

echo "task $SLURM_ARRAY_TASK_ID, one of $SLURM_ARRAY_TASK_COUNT"
./report
