#!/bin/bash
#SBATCH --input=samples.txt
#SBATCH --output=old.log
#SBATCH --open-mode=append

read -r first
echo "the first sample is $first"
./report
