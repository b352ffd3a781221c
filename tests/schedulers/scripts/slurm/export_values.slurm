#!/bin/bash
#SBATCH --export=ALL,ALPHA=0.5,LABEL=first
#SBATCH --output=values.out
#SBATCH --nice=10

echo "$ALPHA $LABEL, from the submit host: ${SITE_MODULES-nothing}"
./report
