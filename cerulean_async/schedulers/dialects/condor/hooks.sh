# shellcheck shell=bash disable=SC2034,SC2154
# HTCondor's part of job.sh. shell/job/hooks.sh explains each name.
# cr_is_last_run keeps its default, as HTCondor decides on another run only after the job has ended.

# cr_read_ad FILE NAME sets $cr_value to an attribute of an ad, and fails unless that is a plain number.
cr_read_ad() {
    local cr_ad='' cr_pattern=$'\n'"$2 = ([0-9]+)"$'\n'
    IFS='' read -r -d '' cr_ad 2>/dev/null <"$1"
    [[ $'\n'$cr_ad =~ $cr_pattern ]] && cr_value=${BASH_REMATCH[1]}
}

cr_find_allocation() {
    cr_cpus='' cr_nodes=1
    if cr_read_ad "$_CONDOR_JOB_AD" RequestCpus || cr_read_ad "$_CONDOR_MACHINE_AD" Cpus; then cr_cpus=$cr_value; fi
}

# The limit counts from when the submit host began to start the job. If its clock is ahead of ours, that is no help.
cr_find_time_left() {
    cr_read_ad "$_CONDOR_JOB_AD" JobCurrentStartDate || return
    cr_clock
    ((cr_now - cr_value < SECONDS)) || cr_time_left=$((cr_time_limit - (cr_now - cr_value)))
}

# HTCondor sends nothing but the job's kill_sig, which can be any signal.
cr_may_stop_job() {
    local signal=$1
    [[ $signal != CONT ]]
}

# With `requeue_on`, the submit file keeps a job in the queue if it exits with 99. So nothing else may exit with that.
cr_requeue() {
    cr_finish 99
}

cr_exit() {
    local code=$1
    [[ $code != 99 || -z $cr_requeue_on ]] || code=1
    cr_finish "$code"
}
