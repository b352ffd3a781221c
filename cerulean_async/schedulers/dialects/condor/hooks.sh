# shellcheck shell=bash
# HTCondor's part of job.sh. shell/job/hooks.sh explains each name.
# cr_is_last_run keeps its default, as HTCondor decides on another run only after the job has ended.

# HTCondor sends nothing but the job's kill_sig, which can be any signal.
cr_may_stop_job() {
    local signal=$1
    [[ $signal != CONT ]]
}
