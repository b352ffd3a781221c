#!/bin/bash -e
#SBATCH --output=steps.log

./report
echo "first step"
(exit 3)
echo "second step"
