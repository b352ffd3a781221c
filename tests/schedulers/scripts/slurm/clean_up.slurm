#!/bin/bash
#SBATCH --time=10
#SBATCH --signal=B:TERM@60
#SBATCH --output=clean_up.out

mkdir scratch
trap 'echo "leaving with $?"; mv scratch/partial .; rmdir scratch' EXIT
trap 'echo "stopping"; kill $program; exit 0' TERM
./report
echo "half" > scratch/partial
sleep 20 &
program=$!
scancel --batch --signal=TERM "$SLURM_JOB_ID"
wait
echo "the signal never came"
