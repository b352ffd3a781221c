#!/bin/bash

#SBATCH --job-name=early
#SBATCH --time=3
#SBATCH --time=4
#SBATCH --output=old.log
set -u
#SBATCH --job-name=late
#SBATCH --array=1-3
#SBATCH --output=late.out
#SBATCH --wait

cat > next.slurm <<'END'
#!/bin/bash
#SBATCH --partition=parked
END
echo "called $SLURM_JOB_NAME"
./report
