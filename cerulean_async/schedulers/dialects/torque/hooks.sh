# shellcheck shell=bash disable=SC2034,SC2154
# Torque's part of job.sh. shell/job/hooks.sh explains each name.

cr_is_woken_for_signals=1

cr_find_allocation() {
    cr_cpus=${PBS_NP-} cr_nodes=${PBS_NUM_NODES:-1} cr_queue=${PBS_QUEUE-}
}

# Torque runs a job again only after it has stopped it.
cr_is_last_run() {
    [[ -z $cr_cause ]]
}
