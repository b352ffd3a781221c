#!/bin/bash
#SBATCH --export=NONE
#SBATCH --output=clean.out

echo "from the submit host: ${SITE_MODULES-nothing}"
export STAGE=two
srun /bin/sh -c 'echo "a step sees ${STAGE-nothing}"'
unset SLURM_EXPORT_ENV
srun /bin/sh -c 'echo "and now it sees ${STAGE-nothing}"'
./report
