# shellcheck shell=bash disable=SC2154

# cr_cancel TAG TASK HOW takes the task's start claim, and prints its name if that means that it never runs.
# With HOW "cancel", a task that has started is marked, as its scheduler may not say who ended it.
cr_cancel() {
    local events=$cr_root/jobs/$1/$2.events
    if cr_create "$events"; then
        cr_event "$1" "$2" withdrawn && echo "$1 $2"
    elif [[ $3 == cancel ]]; then
        cr_event "$1" "$2" cancel
    elif [[ $(<"$events") == *$'\nwithdrawn '* ]]; then
        echo "$1 $2"
    fi
}
