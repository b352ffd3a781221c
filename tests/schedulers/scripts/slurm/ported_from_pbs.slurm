#!/bin/bash
# Slurm also reads the lines that were written for PBS.
#PBS -N ported
#PBS -l walltime=00:07:00
#PBS -o ported.out
#SBATCH --mem=120M

cd "${PBS_O_WORKDIR:-$SLURM_SUBMIT_DIR}"
./report
echo "called $SLURM_JOB_NAME"
exit 99
