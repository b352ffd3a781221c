# shellcheck shell=bash disable=SC2154
# Torque's part of job.sh. shell/job/hooks.sh explains each name.

# Torque runs a job again only after it has stopped it.
cr_is_last_run() {
    [[ -z $cr_cause ]]
}
