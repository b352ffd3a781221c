# shellcheck shell=bash disable=SC2034,SC2154
# The part of job.sh that decides whether this run may begin the command. wrapper.sh calls it.

# Exits, as nothing could keep the command from running twice without the record.
cr_exit_no_record() {
    echo "cerulean: $HOSTNAME cannot use $cr_root/jobs/$cr_tag; check state_directory" >&2
    exit "$cr_no_record"
}

# Sets $cr_past to all that is on record for this task.
cr_read_past() {
    cr_reopen "$cr_root/jobs/$cr_tag"
    cr_past=$(cr_print_events "$cr_tag" "$cr_task")
}

# cr_noted KINDS succeeds if $cr_past has an event of one of these kinds, given as in "cancel|end".
cr_noted() {
    local kinds=$1
    local LC_ALL=C pattern=$'\n'"($kinds) "
    [[ $cr_past =~ $pattern ]]
}

# Succeeds if the task is rerunnable, and nobody has put an end to it.
cr_may_run_again() {
    cr_read_past && [[ $cr_rerunnable ]] && ! cr_noted 'cancel|skipped|forgotten'
}

# Sets $cr_events to a new log, as an earlier run may still be writing to its own from another node.
cr_begin_next_log() {
    local first=$cr_events number=1
    until cr_events=$first.$((++number)) && cr_create "$cr_events"; do
        [[ -e $cr_events ]] || cr_exit_no_record
    done
}

# Leaves without running the command. If an earlier run finished, the scheduler gets its exit code again.
cr_refuse_rerun() {
    local finished=$'\nexit [0-9]+ ([0-9]+) - \\.'
    cr_noted start || exit "$cr_declined"
    # A command that died of a signal has not finished: the scheduler may have killed it before it got to us.
    if [[ ${cr_past##*$'\nstart '} =~ $finished ]] && ((BASH_REMATCH[1] <= 128 || BASH_REMATCH[1] > 192)); then
        cr_leave "${BASH_REMATCH[1]}"
    fi
    cr_noted 'cancel|end|failed|skipped|restarted|forgotten' && exit "$cr_declined"
    cr_begin_next_log
    cr_decline restarted
}

# Exits unless this job is the submission's owner. A submit that timed out may have made two jobs, and only one may run.
cr_claim_submission() {
    local status
    cr_refresh "$cr_root/jobs"
    cr_claim_owner "$cr_tag" "$cr_native"
    status=$?
    cr_remove_unused
    ((status == 0)) || cr_exit_no_record
    [[ ${cr_owner%%[!0-9]*} == "${cr_native%%[!0-9]*}" ]] || exit "$cr_declined"
    # The submit could not point the id at the record if the disk was full.
    [[ -s $cr_root/ids/${cr_native%%[!0-9]*} ]] || cr_point_id "$cr_tag" "$cr_native"
}

# Exits unless this run may begin the task. Otherwise it sets $cr_events to the run's log, and notes the start there.
cr_claim_task() {
    cr_events=$cr_root/jobs/$cr_tag/$cr_task.events
    if ! cr_create "$cr_events"; then
        cr_reopen "$cr_root/jobs/$cr_tag"
        # A symbolic link means that the task has been withdrawn.
        [[ ! -L $cr_events ]] || exit "$cr_declined"
        [[ -e $cr_events ]] || cr_exit_no_record
        if ! cr_claim_next_leg; then
            [[ -z $cr_never_restarts ]] || exit "$cr_declined"
            cr_may_run_again || cr_refuse_rerun
            cr_begin_next_log
        fi
        # These signals were meant for an earlier run.
        if cr_list_requests; then rm -f "${cr_requests[@]}"; fi
        export CERULEAN_RERUN=1
    fi
    # The log may be new only because the record is being removed, and an earlier run's log has gone with it.
    cr_has_record "$cr_tag" || cr_exit_no_record
    # A scheduler may set HOSTNAME to its own name for the node, yet put the kernel's into the names of files.
    local machine=''
    read -r machine 2>/dev/null </proc/sys/kernel/hostname
    cr_event start "$HOSTNAME ${cr_alias:-$CERULEAN_JOB_ID} ${machine:-$HOSTNAME}" || cr_exit_no_record
}
