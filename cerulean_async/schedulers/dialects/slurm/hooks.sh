# shellcheck shell=bash disable=SC2034,SC2154
# Slurm's part of job.sh. shell/job/hooks.sh explains each name.

cr_scheduler_tracks_stops=1
cr_is_woken_for_signals=1
cr_step_pattern="[[]${SLURM_JOB_ID-}[.][0-9]"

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

# The CPUs of the nodes are listed as in `4(x2),2`. Those of a heterogeneous job are only its first component's.
cr_find_allocation() {
    local cr_sum=${SLURM_JOB_CPUS_PER_NODE//\(x/*(}
    cr_cpus='' cr_nodes=${SLURM_HET_SIZE:-${SLURM_JOB_NUM_NODES:-1}} cr_queue=${SLURM_JOB_PARTITION-}
    [[ -z $cr_sum || ${SLURM_HET_SIZE-} ]] || cr_cpus=$((${cr_sum//,/+}))
}

# Slurm is asked, as the limit may differ from the request: by --time-min, a suspension, or an operator's change.
cr_find_time_left() {
    local left pattern='^(([0-9]+)-)?(([0-9]+):)?([0-9]+):([0-9]+)$' part
    left=$(unset "${!SQUEUE_@}" && timeout 10 squeue -ah -j "$CERULEAN_JOB_ID" -o %L | head -n 1)
    [[ $left =~ $pattern ]] || return
    part=("${BASH_REMATCH[@]/#/10#0}")
    cr_time_left=$((((part[2] * 24 + part[4]) * 60 + part[5]) * 60 + part[6]))
}

cr_was_warning() {
    cr_slurm_job_is_running
}

# Slurm stops a job to requeue it, so a TERM here most likely means success. It would also requeue a job that has just
# been cancelled, so the state is checked first.
cr_requeue() {
    local tries=20
    while ((tries--)); do
        unset cr_slurm_state
        cr_slurm_job_is_running || [[ -z $cr_slurm_state ]] || cr_finish "$cr_code"
        cr_complaint=$(timeout 60 scontrol requeue "$CERULEAN_JOB_ID" 2>&1) && cr_finish "$cr_code"
        [[ -z $cr_cause ]] || cr_finish "$cr_code"
        [[ $cr_complaint != *disabled* && $cr_complaint != *denied* && $cr_complaint != *'No such file'* ]] || return
        sleep 5
    done
}

# A job that ends within the grace time of a pre-emption is still RUNNING, and Slurm's log names no cause for it.
cr_was_preempted() {
    [[ ${cr_slurm_state-} == RUNNING[0-9]* ]]
}

cr_is_last_run() {
    cr_slurm_job_is_running
}
