#!/bin/bash -l
#SBATCH --nodes=1                 # one node
#SBATCH --ntasks-per-node=2       # two ranks, and not --ntasks-per-node=4
#SBATCH --time=0-00:10:00         # days-hours:minutes:seconds
#SBATCH --job-name="my run #2"    # it's quoted
##SBATCH --partition=parked
# SBATCH --partition=parked
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.org

shopt -q login_shell && echo "a login shell runs $SLURM_JOB_NAME"
./report
