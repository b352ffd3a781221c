# shellcheck shell=bash disable=SC2154
# Taking a task's start claim, which is the creation of its events file. Whoever does so first decides whether it runs.

# cr_cancel TAG TASK [unseen] keeps a task from starting, or else marks it, as its scheduler may not say who ended it.
cr_cancel() {
    if cr_create "$cr_root/jobs/$1/$2.events"; then
        cr_event "$1" "$2" withdrawn
    else
        cr_event "$1" "$2" cancel "${3-}"
    fi
    cr_announce "$1" "$2"
}

# cr_withdraw TAG TASK prints the task's name if it never ran and never will.
cr_withdraw() {
    local events=$cr_root/jobs/$1/$2.events
    if cr_create "$events"; then
        # An empty claim could be that of a job that is starting, so no repeat could complete it.
        cr_event "$1" "$2" withdrawn || { rm -f "$events"; return 1; }
    elif [[ ! -e $events ]]; then
        echo "no file can be created in it" >&2
        return 1
    elif [[ $(<"$events") != *$'\nwithdrawn '* ]]; then
        return 0
    fi
    echo "$1 $2"
}
