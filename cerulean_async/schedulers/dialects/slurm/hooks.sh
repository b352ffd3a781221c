# shellcheck shell=bash disable=SC2034
# Slurm's part of job.sh. shell/job/hooks.sh explains each name.

cr_scheduler_tracks_stops=1

# The answer of squeue, once it has been asked.
unset cr_slurm_state

# Succeeds if Slurm has not cancelled the job, put it back in the queue, or begun to pre-empt it. It asks only once.
cr_slurm_job_is_running() {
    cr_slurm_state=${cr_slurm_state-$(
        unset "${!SQUEUE_@}"
        timeout 10 squeue -ah -j "$CERULEAN_JOB_ID" -O State,PreemptTime 2>/dev/null | sort -u | tr -d ' '
    )}
    [[ $cr_slurm_state == RUNNINGN/A ]]
}

cr_was_warning() {
    cr_slurm_job_is_running
}

# A job that ends within the grace time of a pre-emption is still RUNNING, and Slurm's log names no cause for it.
cr_was_preempted() {
    [[ ${cr_slurm_state-} == RUNNING[0-9]* ]]
}

cr_is_last_run() {
    cr_slurm_job_is_running
}
