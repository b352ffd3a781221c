#!/usr/bin/python3
#SBATCH --job-name=analysis
#SBATCH --cpus-per-task=2
#SBATCH --output=%x.out
"""A batch script need not be shell code."""

import os
import subprocess
import sys

print(__name__, sys.argv[1:], os.environ["SLURM_CPUS_PER_TASK"], flush=True)
subprocess.run(["./report"], check=True)
sys.exit("no data")
