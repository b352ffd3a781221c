#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks=4
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --mem-per-cpu=100M
#SBATCH --output=mpi-%j.out

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
srun sh -c 'echo "rank $SLURM_PROCID of $SLURM_NTASKS in step $SLURM_STEP_ID, $OMP_NUM_THREADS thread"' | sort
srun --nodes=1 --ntasks=1 --output=step-%s.out echo "second step" &
wait
./report
