# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# The outer half of job.sh, which the scheduler starts. It makes sure that the task runs once, and notes how it ended.
# The lines above it have set $cr_native (the submission's id), $cr_task and CERULEAN_JOB_ID.

# Exit codes for a command that did not run. The engine knows the first.
cr_no_record=97
cr_declined=98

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
    cr_event "$@"
    cr_leave "$cr_declined"
}

# Schedulers differ on when they release a child, so the parents' records have the last word.
cr_check_parents() {
    local unmet broken tag parent deadline=$((SECONDS + cr_grace))
    while true; do
        cr_interrupted=
        if ! unmet=$(cr_unmet_parents); then
            [[ $cr_interrupted ]] && continue # The signal reached the reader too.
            cr_decline failed "the records of the job's parents cannot be read"
        fi
        [[ $unmet ]] || return 0
        if [[ $cr_cause ]]; then
            cr_event exit "143 $cr_cause"
            cr_leave 143
        fi
        broken=$(grep -vm1 ^pending <<<"$unmet") && cr_decline skipped "${broken##* }"
        read -r _ tag parent <<<"$unmet"
        cr_has_record "$tag" || cr_decline failed "the record of its parent $parent has been removed"
        # A receipt may take a while to cross NFS.
        ((SECONDS < deadline)) || cr_decline skipped "${unmet##* }"
        sleep 1
    done
}

# cr_set_alarm SECONDS keeps the time where there is no batch system. The timer ends with the pipe, so with us.
cr_set_alarm() {
    cr_alarm_at=$((SECONDS + $1))
    exec 7>&-
    exec 7> >(
        # shellcheck disable=SC2086
        trap '' $cr_signals
        read -rt "$1" _
        ((SECONDS < cr_alarm_at)) || kill -ALRM $$
    )
}

# cr_stop CAUSE ends a Direct job: TERM to all its processes now, and KILL after 5 seconds.
cr_stop() {
    [[ -z $cr_stopping ]] || return 0
    cr_stopping=1 cr_cause=$1
    cr_set_alarm 5
    kill -s TERM -- "-$cr_child"
}

# cr_may_stop_job SIGNAL succeeds for those with which the scheduler ends a job. They may also come as a mere warning.
cr_may_stop_job() {
    case $CERULEAN_SCHEDULER:$1 in
    *:TERM | *:INT | *:HUP | gridengine:USR2) return 0 ;;
    condor:*) [[ $1 != CONT ]] ;; # It sends nothing but the job's kill_sig.
    *) return 1 ;;
    esac
}

cr_pass_on() {
    if [[ $CERULEAN_SCHEDULER != direct ]]; then
        cr_relay "$1" || kill -s "$1" "$cr_child"
    elif [[ $1 == TERM ]]; then
        cr_stop TERM
    elif [[ $1 != ALRM || -z $cr_alarm_at ]] || ((SECONDS < cr_alarm_at)); then
        kill -s "$1" "$cr_child"
    elif [[ $cr_stopping ]]; then
        kill -s KILL -- "-$cr_child"
    else
        cr_stop timeout
    fi
}

# CONT is caught only while the command may be stopped. Slurm sends one just ahead of other signals, and of two caught
# signals that arrive together, bash's `wait` loses one.
cr_catch_cont_after() {
    case $1 in
    TSTP | TTIN | TTOU) trap 'cr_on_signal CONT' CONT ;;
    CONT) trap - CONT ;;
    esac
}

cr_on_signal() {
    cr_interrupted=1
    cr_catch_cont_after "$1"
    if [[ -z $cr_cause ]] && cr_may_stop_job "$1"; then cr_cause=$1; fi
    if [[ $cr_child ]]; then cr_pass_on "$1" 2>/dev/null; else cr_early_signals+=" $1"; fi
}

# cr_launch EARLY_SIGNALS
cr_launch() {
    exec "$BASH" --norc ${cr_login:+-l} "$cr_root/jobs/$cr_tag/job.sh" launch "$cr_task" "$1" "$cr_events" \
        7>&- 8>&1 9>&2 </dev/null &>/dev/null
}

cr_run() {
    local early=$cr_early_signals signal
    if [[ $CERULEAN_SCHEDULER == gridengine ]]; then
        # It sends every signal to the process group, STOP and KILL too, so the command stays in ours.
        (cr_launch "$early")
        cr_code=$?
        return
    fi
    set -m
    cr_launch "$early" &
    cr_child=$!
    set +m
    [[ $CERULEAN_SCHEDULER == direct ]] || cr_start_relay
    [[ -z $cr_time_limit || $cr_stopping ]] || cr_set_alarm "$cr_time_limit"
    for signal in ${cr_early_signals#"$early"}; do cr_on_signal "$signal"; done
    cr_interrupted=1
    while [[ $cr_interrupted ]]; do
        cr_interrupted=
        wait "$cr_child" 2>/dev/null
        cr_code=$?
        # After two signals, `wait` may return once more though nothing has happened.
        if ((cr_code > 128)) && kill -0 "$cr_child" 2>/dev/null; then cr_interrupted=1; fi
    done
}

# Whether Slurm has not cancelled the job, put it back in the queue, or begun to pre-empt it. It is asked only once.
cr_slurm_job_is_running() {
    cr_slurm_state=${cr_slurm_state-$(
        unset "${!SQUEUE_@}"
        timeout 10 squeue -ah -j "$CERULEAN_JOB_ID" -O State,PreemptTime 2>/dev/null | sort -u | tr -d ' '
    )}
    [[ $cr_slurm_state == RUNNINGN/A ]]
}

# Whether it is certain that the signal in $cr_cause was only a warning, which the command has outlived.
cr_was_warning() {
    ((cr_code <= 128)) || return
    case $CERULEAN_SCHEDULER in
    slurm) cr_slurm_job_is_running ;;
    direct) [[ -z $cr_stopping ]] ;;
    *) return 1 ;; # Their way of ending a job looks the same.
    esac
}

# Whether it is certain that the scheduler will not start the job again.
cr_is_last_run() {
    case $CERULEAN_SCHEDULER in
    slurm) cr_slurm_job_is_running ;;
    torque) [[ -z $cr_cause ]] ;;
    gridengine) [[ -z $cr_cause ]] && ((cr_code != 99)) ;;
    direct) return 0 ;;
    *) return 1 ;; # HTCondor decides after the job has ended.
    esac
}

# The receipt is written before the scheduler is asked anything, as a KILL may follow at any moment.
cr_write_receipt() {
    local events=''
    ((cr_code)) || events=$(<"$cr_events")
    # `exit 0` in setup is no success.
    [[ $events == *$'\nstart '* && $events != *$'\nlaunched '* ]] && cr_code=$cr_declined
    cr_event exit "$cr_code ${cr_cause:--}"
    if [[ $cr_cause ]] && cr_was_warning; then
        cr_cause=
        cr_event exit "$cr_code -"
    elif [[ ${cr_slurm_state-} == RUNNING[0-9]* ]]; then # It ended in its grace time, for which the log names no cause.
        cr_event exit "$cr_code preempted"
    fi
    if [[ $cr_rerunnable ]] && cr_is_last_run; then cr_event last; fi
}

# What the command left behind ends with the job.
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

unset CERULEAN_RERUN cr_slurm_state
exec 6>&-
cr_child='' cr_cause='' cr_stopping='' cr_alarm_at='' cr_early_signals=''
cr_list_signals
cr_catch_signals cr_on_signal
trap - CONT
cr_claim_submission
cr_claim_task
[[ $cr_has_parents ]] && cr_check_parents
cr_run
[[ $cr_cause != timeout ]] || echo "cerulean: the job went over its time limit of $cr_time_limit s, and was stopped" >&2
cr_write_receipt
[[ -z $cr_child ]] || cr_end_leftovers 2>/dev/null
# A job that was stopped is no success, though its command may exit with 0. Only Slurm knows that by itself.
((cr_code == 0)) && [[ $cr_cause && $CERULEAN_SCHEDULER != slurm ]] && cr_code=143
cr_leave "$cr_code"
