#!/bin/bash
# Every script runs a copy of this, which notes what a program that the script starts is given.
# It appends, so that a task that ran twice shows.
to=${0%/*}/../reports/${SLURM_ARRAY_TASK_ID:-${PBS_ARRAYID:-${PBS_ARRAY_INDEX:-${SGE_TASK_ID:-undefined}}}}
env -0 >>"$to.variables"
{
    echo "folder: $(pwd -P)"
    echo "umask: $(umask)"
    echo "ignored signals: $(trap)"
    echo "input: $(cat)"
} >>"$to.process"
# Grid Engine forgets most of a job's request as soon as the job has ended.
if [[ ${SGE_TASK_ID-} ]]; then "$SGE_BINARY_PATH/qstat" -j "$JOB_ID" >"$to.request"; fi
