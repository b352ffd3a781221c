#!/bin/bash
#SBATCH -J streams
#SBATCH -o logs/%x-%j.out
#SBATCH -e logs/%x.%u.%8j.err
#SBATCH -p short
#SBATCH -t 1
#SBATCH -A project42

cd $SLURM_SUBMIT_DIR
echo "result"
echo "progress" >&2
./report
