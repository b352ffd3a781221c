# shellcheck shell=bash disable=SC2154

# cr_follow TAG TASK STAGE FILE START SIZE prints up to SIZE bytes of a task's output, from byte START on.
# STAGE is "opened" once the file is known to be the task's own. follower.py names the exit codes.
cr_follow() {
    local LC_ALL=C folder=$cr_root/jobs/$1 events=''
    [[ ! -f $folder/$2.events ]] || read -r -d '' -n 1048576 events <"$folder/$2.events"
    if [[ $3 != opened && $events != *$'\nopened '* ]]; then
        cr_is_forgotten && return 14
        return 10
    elif [[ ! -e $4 ]]; then
        cr_is_forgotten && return 14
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

cr_is_forgotten() {
    [[ (-x $cr_root/jobs && ! -e $folder) || $events == *$'\nforgotten '* ]]
}
