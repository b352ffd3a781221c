# shellcheck shell=bash disable=SC2154,SC2317
# The outer half of job.sh, which the scheduler starts. It makes sure that the task runs once, and notes how it ended.
# The lines above it have set $cr_native (the submission's id), $cr_task and CERULEAN_JOB_ID.

# Exit codes for a command that did not run. The engine knows the first.
cr_no_record=97
cr_declined=98
cr_events=$cr_root/jobs/$cr_tag/$cr_task.events

cr_leave() {
    cr_announce "$cr_tag" "$cr_task"
    if [[ $CERULEAN_SCHEDULER == gridengine ]]; then
        # It keeps a job in the queue for ever on 100, and runs it again on 99.
        (($1 != 100)) || exit 1
        (($1 != 99)) || cr_may_run_again || exit 1
    fi
    exit "$1"
}

cr_decline() {
    cr_event "$cr_tag" "$cr_task" "$@"
    cr_leave "$cr_declined"
}

cr_without_record() {
    echo "cerulean: $HOSTNAME cannot use $cr_root/jobs/$cr_tag; check state_directory" >&2
    exit "$cr_no_record"
}

# cr_noted KINDS succeeds if the task has an event of one of these kinds, and leaves the last such kind in BASH_REMATCH[1].
cr_noted() {
    local LC_ALL=C pattern=$'^.*\n'"($1) "
    [[ $(<"$cr_events") =~ $pattern ]]
}

# Events with neither a start nor an end are those of a withdrawal that is not written yet.
cr_may_run_again() {
    [[ $cr_rerunnable ]] && cr_noted 'start|end' && ! cr_noted 'cancel|withdrawn|skipped|forgotten'
}

# Leaves without running the command. If an earlier run finished, the scheduler gets its exit code again.
cr_refuse_rerun() {
    local past finished=$'\nexit [0-9]+ ([0-9]+) - \\.'
    cr_noted start || exit "$cr_declined"
    past=$(<"$cr_events")
    # A command that died of a signal has not finished: the scheduler may have killed it before it got to us.
    if [[ ${past##*$'\nstart '} =~ $finished ]] && ((BASH_REMATCH[1] <= 128 || BASH_REMATCH[1] > 192)); then
        cr_leave "${BASH_REMATCH[1]}"
    fi
    cr_noted 'cancel|end|failed|skipped|restarted|forgotten' && exit "$cr_declined"
    cr_decline restarted
}

cr_claim() {
    # A submit that timed out may have made two jobs. Only the one on record goes on.
    cr_settle "$cr_tag" "$cr_native" || cr_without_record
    [[ ${cr_owner%%[!0-9]*} == "${cr_native%%[!0-9]*}" ]] || exit "$cr_declined"
    local pointer=$cr_root/ids/${cr_native%%[!0-9]*}
    [[ -s $pointer ]] || printf '%s\n' "$cr_tag" >>"$pointer" # The disk may have been full at the submit.
    if ! cr_create "$cr_events"; then
        [[ -e $cr_events ]] || cr_without_record
        [[ $CERULEAN_SCHEDULER != direct ]] || exit "$cr_declined"
        cr_may_run_again || cr_refuse_rerun
        export CERULEAN_RERUN=1
    fi
    cr_event "$cr_tag" "$cr_task" start "$HOSTNAME ${cr_alias:-$CERULEAN_JOB_ID}" || cr_without_record
}

# Schedulers differ on when they release a child, so the parents' records have the last word.
cr_check_parents() {
    local unmet broken deadline=$((SECONDS + cr_grace))
    while unmet=$(cr_unmet_parents) || cr_decline failed "the records of the job's parents cannot be read"; do
        [[ $unmet ]] || return 0
        broken=$(grep -vm1 ^pending <<<"$unmet") && cr_decline skipped "${broken##* }"
        # A receipt may take a while to cross NFS.
        ((SECONDS < deadline)) || cr_decline skipped "${unmet##* }"
        sleep 1
    done
}

# With no batch system, this script keeps the time. The timer ends with the pipe, so it cannot outlive us.
cr_set_alarm() {
    exec 7>&-
    exec 7> >(
        trap '' TERM
        SECONDS=0
        read -rt "$1" _
        ((SECONDS < $1)) || kill -ALRM $$
    )
}

cr_forward() {
    cr_interrupted=1
    [[ -z $cr_child ]] || kill "-$1" -- "-$cr_child" 2>/dev/null
}

# cr_stop SIGNAL CAUSE
cr_stop() {
    [[ $cr_cause || $CERULEAN_SCHEDULER != direct ]] || cr_set_alarm 5
    cr_cause=${cr_cause:-$2}
    cr_forward "$1"
}

cr_launch() {
    exec "$BASH" --norc ${cr_login:+-l} "$cr_root/jobs/$cr_tag/job.sh" launch "$cr_task" \
        7>&- 8>&1 9>&2 </dev/null &>/dev/null
}

cr_run() {
    cr_child='' cr_cause=''
    trap 'cr_stop TERM TERM' TERM
    trap 'cr_stop INT INT' INT
    trap 'cr_stop HUP HUP' HUP
    trap 'cr_forward USR1' USR1
    trap 'cr_forward USR2' USR2
    trap 'if [[ $cr_cause ]]; then cr_forward KILL; else cr_stop TERM timeout; fi' ALRM
    if [[ $CERULEAN_SCHEDULER == gridengine ]]; then
        # It signals the process group, so the command must stay in ours.
        (cr_launch)
        cr_code=$?
        return
    fi
    set -m
    cr_launch &
    cr_child=$!
    set +m
    if [[ $cr_cause ]]; then
        cr_forward TERM
    elif [[ $cr_time_limit ]]; then
        cr_set_alarm "$cr_time_limit"
    fi
    cr_interrupted=1
    while [[ $cr_interrupted ]]; do
        cr_interrupted=
        wait "$cr_child" 2>/dev/null
        cr_code=$?
    done
    # What the command left in the background ends with the job.
    if [[ $cr_cause ]]; then cr_forward KILL; else cr_forward TERM; fi
}

unset CERULEAN_RERUN
cr_claim
[[ $cr_has_parents ]] && cr_check_parents
cr_run
# `exit 0` in setup is no success.
((cr_code == 0)) && cr_noted 'start|launched' && [[ ${BASH_REMATCH[1]} == start ]] && cr_code=$cr_declined
cr_event "$cr_tag" "$cr_task" exit "$cr_code ${cr_cause:--}"
((cr_code == 0)) && [[ $cr_cause ]] && cr_code=143
cr_leave "$cr_code"
