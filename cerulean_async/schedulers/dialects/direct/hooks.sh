# shellcheck shell=bash disable=SC2034,SC2154
# A Direct job's part of job.sh. With no batch system, the wrapper itself keeps the time limit and stops the command.
# shell/job/hooks.sh explains each name.

cr_term_reaches_group=1
cr_never_restarts=1
cr_is_woken_for_signals=1

# Whether cr_stop has been called, and the value of $SECONDS at which the alarm is due.
cr_stopping='' cr_alarm_at=''

# cr_set_alarm SECONDS has the wrapper sent an ALRM. The timer waits on a pipe, so it ends when the wrapper does.
cr_set_alarm() {
    local seconds=$1
    cr_alarm_at=$((SECONDS + seconds))
    exec 7>&-
    exec 7> >(
        exec 4>&-
        # shellcheck disable=SC2086
        trap '' $cr_signals
        read -rt "$seconds" _
        ((SECONDS < cr_alarm_at)) || kill -ALRM $$
    )
}

# cr_stop CAUSE ends the job: TERM to all its processes now, and KILL after 5 seconds.
cr_stop() {
    local cause=$1
    [[ -z $cr_stopping ]] || return 0
    cr_stopping=1 cr_cause=$cause
    cr_set_alarm 5
    kill -s TERM -- "-$cr_child"
}

cr_after_launch() {
    [[ -z $cr_time_limit || $cr_stopping ]] || cr_set_alarm "$cr_time_limit"
}

# TERM is a cancel, and an ALRM that is due is the timer's. Any other signal is meant for the command.
cr_pass_on() {
    local signal=$1
    if [[ $signal == TERM ]]; then
        cr_stop TERM
    elif [[ $signal != ALRM || -z $cr_alarm_at ]] || ((SECONDS < cr_alarm_at)); then
        kill -s "$signal" "$cr_child"
    elif [[ $cr_stopping ]]; then
        kill -s KILL -- "-$cr_child"
    else
        cr_stop timeout
    fi
}

cr_was_warning() {
    [[ -z $cr_stopping ]]
}

# There is no queue to go back to, so the next leg begins at once, with a time limit of its own.
cr_requeue() {
    exec "$BASH" --norc "$cr_root/jobs/$cr_tag/job.sh" "$cr_task" 7>&-
}

cr_is_last_run() {
    return 0
}
