#!/bin/bash
#SBATCH --time=10
#SBATCH --signal=B:USR1@60
#SBATCH --output=checkpoint.out

trap 'echo "saving"; echo 41 > state.chk; kill $program; saved=yes' USR1
./report
sleep 20 &
program=$!
# This sends the warning as Slurm would nine minutes from now: to the batch shell alone.
scancel --batch --signal=USR1 "$SLURM_JOB_ID"
[[ $saved ]] || wait
echo "saved: ${saved:-no}"
