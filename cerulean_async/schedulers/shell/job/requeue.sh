# shellcheck shell=bash disable=SC2034,SC2154
# `requeue_on`: putting the job back in the queue for another run, which is called a leg.
# The line `requeue` takes the place of the receipt. It is all that lets claim.sh begin the next leg.

# Returns only if the job is to end here. The receipt follows then, and voids any `requeue`.
cr_requeue_if_asked() {
    [[ " $cr_requeue_on " == *" $cr_code "* && $cr_cause != unknown ]] || return
    # A job that is being stopped stays stopped, whatever its exit code.
    [[ -z $cr_cause ]] || cr_was_warning || return
    cr_cause='' cr_no_rerun=1 cr_complaint=''
    cr_read_past && ! cr_noted 'cancel|forgotten' || return
    if ((CERULEAN_REQUEUES >= cr_max_requeues)); then
        cr_event unrequeued "it had been requeued $cr_max_requeues times, which is max_requeues"
    elif cr_event requeue "$cr_code"; then
        cr_note_usage used
        [[ -z $cr_child ]] || cr_end_leftovers 2>/dev/null
        cr_requeue
        cr_complaint=${cr_complaint:0:400}
        cr_event unrequeued "it could not be requeued${cr_complaint:+: ${cr_complaint//$'\n'/ }}"
    fi
}

# Succeeds if the task's last run has asked for another, and this one has won it. $cr_events is then its log.
cr_claim_next_leg() {
    local last
    [[ $cr_requeue_on ]] && cr_read_past && ! cr_noted 'cancel|end|forgotten' || return
    cr_list_logs "$cr_events"
    last=$(<"${cr_logs[${#cr_logs[@]} - 1]}")
    [[ $last == *$'\nrequeue '*' .'* && $last != *$'\nexit '* ]] || return
    cr_events+=.$((${#cr_logs[@]} + 1))
    cr_create "$cr_events" && return
    [[ -e $cr_events ]] || cr_exit_no_record
    exit "$cr_declined"
}

# Sets CERULEAN_REQUEUES to the number of legs that came before this one.
cr_count_requeues() {
    export CERULEAN_REQUEUES=0
    [[ -z ${CERULEAN_RERUN-} ]] || CERULEAN_REQUEUES=$(LC_ALL=C grep -ac '^requeue .* \.$' <<<"$cr_past")
}
