# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# The monitor, a helper beside the command. It samples the usage, sends the warning of `warn_before`, and delivers what
# clients ask for with `signal`. It waits on a pipe from the wrapper, so it ends when the command or the wrapper does.
# Its times are those of cr_read_wall, in hundredths of a second.

# Sets $cr_requests to the files with which clients have asked for signals, and fails if there are none.
cr_list_requests() {
    local folder=$cr_root/jobs/$cr_tag/$cr_task.signals
    cr_reopen "${folder%/*}"
    cr_reopen "$folder"
    cr_requests=("$folder"/*)
    [[ -e ${cr_requests[0]} ]]
}

# Adds the requested signals to $cr_pending. A file goes first, so that no signal is sent twice.
cr_take_requests() {
    local file
    cr_list_requests || return
    for file in "${cr_requests[@]}"; do rm "$file" && cr_pending+=("${file##*.}"); done
}

# Sends the signals in $cr_pending, in order. They wait until a program runs.
# One that has had to wait for the end of setup also gives the program 30 seconds to install a handler.
cr_send_pending() {
    local launched=$'\nlaunched [0-9]+ ([0-9]+) ' patient=''
    while ((${#cr_pending[@]})); do
        if [[ ! $(<"$cr_events") =~ $launched ]]; then
            cr_patient_until=$((cr_wall + 3000))
            return
        fi
        ((cr_wall >= cr_patient_until)) || patient=1
        cr_signal_foreground "${cr_pending[0]}" "${BASH_REMATCH[1]}" "$patient" || return
        cr_pending=("${cr_pending[@]:1}") cr_patient_until=0 patient=''
    done
}

# Sets $cr_warn_at, a second early. The limit may yet be extended, so $cr_plan_at has this done again shortly before.
cr_plan_warning() {
    cr_time_left=''
    cr_find_time_left
    cr_read_wall
    if [[ $cr_time_left ]]; then
        cr_warn_at=$((cr_wall + (cr_time_left - cr_warn_before - 1) * 100))
    elif [[ -z $cr_warn_at ]]; then
        # $SECONDS may tick at once, so its first second does not count.
        cr_warn_at=$(((cr_time_limit - cr_warn_before - (cr_seconds_before > 1 ? cr_seconds_before : 1)) * 100))
    fi
    cr_plan_at=$((cr_warn_at - 3000 > cr_wall + 100 ? cr_warn_at - 3000 : cr_warn_at + 1))
}

cr_warn_if_due() {
    [[ $cr_warn_at ]] || return
    ((cr_wall < cr_plan_at || cr_plan_at > cr_warn_at)) || cr_plan_warning
    if ((cr_wall >= cr_warn_at)); then cr_pending+=(USR1) cr_warn_at=''; fi
}

# Waits for a twentieth of the time so far, within bounds, or for a line from the wrapper, which it puts in $cr_line.
# It fails when the pipe is closed.
cr_wait_for_turn() {
    local longest=1500 pause began=$SECONDS
    [[ $cr_is_woken_for_signals ]] || longest=500
    cr_read_wall
    pause=$((cr_wall < 300 || ${#cr_pending[@]} ? 25 : cr_wall < 2000 ? 100 : cr_wall / 20))
    ((pause < longest)) || pause=$longest
    if [[ $cr_warn_at ]] && ((cr_wall + pause > cr_warn_at)); then
        pause=$((cr_warn_at > cr_wall ? cr_warn_at - cr_wall : 1))
    fi
    cr_line=''
    if ((BASH_VERSINFO[0] >= 4)); then
        read -rt "$((pause / 100)).$((pause / 10 % 10))$((pause % 10))" cr_line || (($? > 128))
    else
        # An old bash takes only whole seconds, and does not tell the end of the time from that of the input.
        read -rt "$(((pause + 99) / 100))" cr_line || ((SECONDS > began))
    fi
}

cr_run_monitor() {
    local LC_ALL=C cr_pending=() cr_warn_at='' cr_patient_until=0
    [[ -z $cr_warn_before ]] || cr_plan_warning
    # A request may have come before there was anybody to be woken.
    cr_take_requests
    while cr_wait_for_turn; do
        if [[ $cr_line || -z $cr_is_woken_for_signals ]]; then cr_take_requests; fi
        cr_read_wall
        cr_warn_if_due
        cr_send_pending
        cr_sample_and_note
    done
}

# Starts the monitor behind descriptor 4.
cr_start_monitor() {
    exec 4> >(
        # shellcheck disable=SC2086
        trap '' $cr_signals
        exec 6>&- 7>&- &>/dev/null
        cr_run_monitor
    )
    cr_monitor=$!
}

# Gives the monitor a moment to exit, once descriptor 4 is closed, for the reason that cr_dismiss_relay gives.
cr_wait_for_monitor() {
    local tries=10
    while kill -0 "$cr_monitor" && ((tries--)); do sleep 0.01; done
}
