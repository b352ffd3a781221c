# shellcheck shell=bash disable=SC2034,SC2154
# Grid Engine's part of job.sh. shell/job/hooks.sh explains each name.

# That includes STOP and KILL, which the wrapper could not pass on.
cr_all_signals_reach_group=1
cr_term_reaches_group=1

cr_find_allocation() {
    cr_cpus=${NSLOTS-} cr_nodes=${NHOSTS:-1} cr_queue=${QUEUE-}
}

# With -notify, USR2 comes ahead of the KILL.
cr_may_stop_job() {
    local signal=$1
    [[ $signal == USR2 ]] || cr_is_stop_signal "$signal"
}

cr_requeue() {
    cr_finish 99
}

cr_is_last_run() {
    [[ -z $cr_cause ]] && [[ $cr_code != 99 || $cr_no_rerun ]]
}

# Grid Engine keeps a job in the queue for ever on 100, and runs it again on 99.
cr_exit() {
    local code=$1
    ((code != 100)) || code=1
    ((code != 99)) || { [[ -z $cr_no_rerun ]] && cr_may_run_again; } || code=1
    cr_finish "$code"
}
