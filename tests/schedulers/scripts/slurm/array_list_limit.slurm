#!/bin/bash
#SBATCH -a 1,3,5-6%2
#SBATCH --mem=50M

sample=$(sed -n "${SLURM_ARRAY_TASK_ID}p" samples.txt)
echo "aligning $sample"
echo "$sample" > "$sample.aligned"
./report
