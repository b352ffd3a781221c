# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# The outer half of job.sh, which the scheduler starts. It makes sure that the task runs once, and notes how it ended.
# Its steps are at the end of this file. Whatever differs between schedulers is a trait or a hook of hooks.sh.
# The dialect's `identity` has set $cr_native (the submission's id), $cr_task and CERULEAN_JOB_ID.

# Exit codes for a command that did not run. engine/status/endings.py has the same two.
cr_no_record=97
cr_declined=98

# cr_leave CODE tells waiters to look, and exits.
cr_leave() {
    local code=$1
    cr_announce "$cr_tag" "$cr_task"
    cr_exit "$code"
}

# cr_decline KIND [DETAILS] notes why the command does not run, and exits.
cr_decline() {
    cr_event "$@"
    cr_leave "$cr_declined"
}

# cr_catch_cont_after SIGNAL catches CONT only while the command may be stopped. Slurm sends a CONT just ahead of other
# signals, and of two caught signals that arrive together, bash's `wait` loses one.
cr_catch_cont_after() {
    local signal=$1
    case $signal in
    TSTP | TTIN | TTOU) trap 'cr_on_signal CONT' CONT ;;
    CONT) trap - CONT ;;
    esac
}

# cr_on_signal SIGNAL is the wrapper's trap. A signal that comes before the command has started is kept for it.
cr_on_signal() {
    local signal=$1
    cr_interrupted=1
    if [[ $signal == URG && $cr_is_woken_for_signals ]] && cr_list_requests; then
        cr_tell 4 "$signal"
        return
    fi
    cr_catch_cont_after "$signal"
    if [[ -z $cr_cause ]] && cr_may_stop_job "$signal"; then cr_cause=$signal; fi
    if [[ $cr_child ]]; then cr_pass_on "$signal" 2>/dev/null; else cr_early_signals+=" $signal"; fi
}

# Becomes the inner half of job.sh, launch.sh, and hands it the signals in $cr_signals_before_launch.
# Its output waits on descriptors 8 and 9, so that what a login profile prints is discarded. 7 is for a dialect's hooks.
cr_launch() {
    exec "$BASH" --norc ${cr_login:+-l} "$cr_root/jobs/$cr_tag/job.sh" \
        launch "$cr_task" "$cr_signals_before_launch" "$cr_events" 4>&- 7>&- 8>&1 9>&2 </dev/null &>/dev/null
}

# Succeeds if the command has ended, but bash takes it to be running. That happens when a signal interrupts `wait` just
# after it has collected the exit code. Another `wait` would never return.
cr_is_exit_code_lost() {
    local found
    ! kill -0 "$cr_child" 2>/dev/null || return
    # A signal may end this subshell, and a setuid command refuses the kill with other words.
    until found=$(LC_ALL=C && { kill -0 "$cr_child" 2>&1; jobs -rp; }); do :; done
    [[ $found == *'No such process'*$'\n'$cr_child ]]
}

# Runs the command, and sets $cr_code to its exit code.
cr_run() {
    local cr_signals_before_launch=$cr_early_signals cr_signal
    cr_begin_measuring
    if [[ $cr_all_signals_reach_group ]]; then
        cr_start_monitor
        (cr_launch)
        cr_code=$?
        return
    fi
    # Job control gives the command a process group of its own.
    set -m
    cr_launch &
    cr_child=$!
    set +m
    cr_after_launch
    cr_start_monitor
    for cr_signal in ${cr_early_signals#"$cr_signals_before_launch"}; do cr_on_signal "$cr_signal"; done
    cr_interrupted=1
    while [[ $cr_interrupted ]]; do
        cr_interrupted=
        wait "$cr_child" 2>/dev/null
        cr_code=$?
        if ((cr_code > 128)) && cr_is_exit_code_lost; then
            if [[ $cr_cause ]]; then cr_code=143; else cr_code=255 cr_cause=unknown; fi
            return
        fi
        # After two signals, `wait` may return once more though nothing has happened.
        if ((cr_code > 128)) && kill -0 "$cr_child" 2>/dev/null; then cr_interrupted=1; fi
    done
}

# Notes how the command ended. But for a requeue, the receipt comes before any hook, as a KILL may follow at any moment.
# A later line corrects it.
cr_write_receipt() {
    local events=''
    ((cr_code)) && [[ -z $cr_requeue_on ]] || events=$(<"$cr_events")
    # An `exit 0` in setup is no success, as the command never began.
    ((cr_code == 0)) && [[ $events == *$'\nstart '* && $events != *$'\nlaunched '* ]] && cr_code=$cr_declined
    [[ $cr_requeue_on && $events == *$'\nlaunched '* ]] && cr_requeue_if_asked
    cr_event exit "$cr_code ${cr_cause:--}"
    cr_note_usage used
    # A signal was a mere warning only if the command has outlived it.
    if [[ $cr_cause ]] && ((cr_code <= 128)) && cr_was_warning; then
        cr_cause=
        cr_event exit "$cr_code -"
    elif cr_was_preempted; then
        cr_event exit "$cr_code preempted"
    fi
    if [[ $cr_rerunnable ]] && cr_is_last_run; then cr_event last; fi
}

# Ends the processes that the command has left behind.
cr_end_leftovers() {
    local deadline=$((SECONDS + 30))
    if [[ -z $cr_cause ]]; then
        kill -s TERM -- "-$cr_child"
        return
    fi
    # If a signal ended the shell of a compound command, the program in its foreground gets time to save its state.
    if ((cr_code > 128)) && cr_relay LEFTOVERS; then
        while kill -0 -- "-$cr_child" && ((SECONDS < deadline)); do sleep 0.2; done
    fi
    kill -s KILL -- "-$cr_child"
}

# A job that submitted this one may have passed on these variables, and the descriptors of its helpers.
unset CERULEAN_RERUN CERULEAN_REQUEUES
exec 4>&- 6>&-
cr_child='' cr_cause='' cr_monitor='' cr_no_rerun='' cr_early_signals=''
cr_list_signals
cr_catch_signals cr_on_signal
trap - CONT
cr_claim_submission
cr_claim_task
[[ $cr_requeue_on ]] && cr_count_requeues
[[ $cr_has_parents ]] && cr_check_parents
cr_run
[[ -z $cr_child ]] || cr_dismiss_relay
cr_end_measuring
# The monitor ends only now, or its own CPU time would have been counted.
exec 4>&-
[[ $cr_cause != timeout ]] || echo "cerulean: the job went over its time limit of $cr_time_limit s, and was stopped" >&2
cr_check_outputs
cr_write_receipt
[[ -z $cr_child ]] || cr_end_leftovers 2>/dev/null
cr_wait_for_monitor 2>/dev/null
# A job that was stopped is no success, though its command may exit with 0.
((cr_code == 0)) && [[ $cr_cause && -z $cr_scheduler_tracks_stops ]] && cr_code=143
cr_leave "$cr_code"
