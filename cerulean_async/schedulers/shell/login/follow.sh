# shellcheck shell=bash disable=SC2154

# cr_follow TAG TASK STAGE FILE START SIZE prints up to SIZE bytes of a task's output, from byte START on.
# STAGE is "opened" once the file is known to be the task's own. follower.py names the exit codes.
cr_follow() {
    local LC_ALL=C folder=$cr_root/jobs/$1
    cr_reopen "$cr_root/jobs"
    cr_reopen "$folder"
    if [[ $3 != opened ]] && ! cr_has_opened "$folder/$2.events"; then
        cr_is_forgotten "$@" && return 14
        return 10
    fi
    cr_refresh "$4" "$folder"
    if [[ ! -e $4 ]]; then
        cr_is_forgotten "$@" && return 14
        return 11
    elif [[ -c $4 ]]; then # Such as /dev/null.
        return 0
    elif [[ ! -f $4 ]]; then # A read of a FIFO would hang, and would take the output from its reader.
        return 13
    elif [[ ! -r $4 ]]; then
        return 12
    fi
    tail -c "+$5" "$4" | head -c "$6"
    [[ ${PIPESTATUS[*]} == "0 0" ]]
}

# cr_has_opened EVENTS uses no process, as hundreds of followers may be waiting for their jobs.
cr_has_opened() {
    local log events
    cr_list_logs "$1"
    for log in "${cr_logs[@]}"; do
        read -r -d '' -n 1048576 events <"$log"
        [[ $events == *$'\nopened '* ]] && return
    done
    return 1
}

# cr_is_forgotten TAG TASK. A task that has been forgotten has an events file, and one that is waiting has none.
cr_is_forgotten() {
    local folder=$cr_root/jobs/$1
    [[ -x $cr_root/jobs && ! -e $folder ]] && return
    [[ -e $folder/$2.events || -L $folder/$2.events ]] && cr_print_events "$1" "$2" | grep -q '^forgotten '
}
