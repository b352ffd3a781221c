# shellcheck shell=bash disable=SC2034,SC2154
# The part of job.sh that decides whether this run may begin the command. wrapper.sh calls it.

cr_without_record() {
    echo "cerulean: $HOSTNAME cannot use $cr_root/jobs/$cr_tag; check state_directory" >&2
    exit "$cr_no_record"
}

# Sets $cr_past to all that is on record for this task.
cr_read_past() {
    cr_reopen "$cr_root/jobs/$cr_tag"
    cr_past=$(cr_print_events "$cr_tag" "$cr_task")
}

# cr_noted KINDS succeeds if $cr_past has an event of one of these kinds.
cr_noted() {
    local LC_ALL=C pattern=$'\n'"($1) "
    [[ $cr_past =~ $pattern ]]
}

cr_may_run_again() {
    cr_read_past && [[ $cr_rerunnable ]] && ! cr_noted 'cancel|skipped|forgotten'
}

# Sets $cr_events to a new log, as an earlier run may still be writing to its own from another node.
cr_begin_next_log() {
    local first=$cr_events number=1
    until cr_events=$first.$((++number)) && cr_create "$cr_events"; do
        [[ -e $cr_events ]] || cr_without_record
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

# A submit that timed out may have made two jobs. Only the one on record goes on.
cr_claim_submission() {
    cr_refresh "$cr_root/jobs"
    cr_settle "$cr_tag" "$cr_native"
    set -- $?
    cr_tidy
    (($1 == 0)) || cr_without_record
    [[ ${cr_owner%%[!0-9]*} == "${cr_native%%[!0-9]*}" ]] || exit "$cr_declined"
    # The disk may have been full at the submit.
    [[ -s $cr_root/ids/${cr_native%%[!0-9]*} ]] || cr_point_id "$cr_tag" "$cr_native"
}

# Sets $cr_events to this run's log, and notes the start there.
cr_claim_task() {
    cr_events=$cr_root/jobs/$cr_tag/$cr_task.events
    if ! cr_create "$cr_events"; then
        cr_reopen "$cr_root/jobs/$cr_tag"
        [[ ! -L $cr_events ]] || exit "$cr_declined" # It has been withdrawn.
        [[ -e $cr_events ]] || cr_without_record
        [[ $CERULEAN_SCHEDULER != direct ]] || exit "$cr_declined"
        cr_may_run_again || cr_refuse_rerun
        cr_begin_next_log
        export CERULEAN_RERUN=1
    fi
    # A removal may have taken an earlier run's log in the meantime.
    cr_has_record "$cr_tag" || cr_without_record
    # Slurm sets HOSTNAME to the node's name, but puts the kernel's into the names of files.
    local machine=''
    read -r machine 2>/dev/null </proc/sys/kernel/hostname
    cr_event start "$HOSTNAME ${cr_alias:-$CERULEAN_JOB_ID} ${machine:-$HOSTNAME}" || cr_without_record
}
