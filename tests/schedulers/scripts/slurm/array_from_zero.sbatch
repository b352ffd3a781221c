#!/usr/bin/env bash
#SBATCH --array 0-1
#SBATCH --job-name rates
#SBATCH --output %x.%j.out
#SBATCH --error %x.%A.%a.err

rates=(0.1 0.01)
echo "rate ${rates[$SLURM_ARRAY_TASK_ID]}"
./report
