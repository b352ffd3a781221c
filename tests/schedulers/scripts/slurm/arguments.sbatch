#!/bin/bash
#SBATCH --output=arguments.out

echo "$# arguments"
printf '[%s]\n' "$@"
./report
