# shellcheck shell=bash disable=SC2154

# cr_discard TAG KEY [NUMBER] removes a submission's record. Its key goes first, so that it never leads nowhere.
cr_discard() {
    local folder=$cr_root/jobs/$1 pointer tag
    # Of two that race, the slower could remove the key of a newer submission.
    if ! cr_create "$folder/discarding" && [[ -z $(find "$folder/discarding" -mmin +1 2>&1) ]]; then
        return 0
    fi
    for pointer in "$cr_root/keys/$2" ${3:+"$cr_root/ids/$3" "$cr_root/ids/$3"@*}; do
        if read -r tag 2>/dev/null <"$pointer" && [[ $tag == "$1" ]]; then rm "$pointer" || return; fi
    done
    rm -rf "$folder"
}

# cr_forget TAG KEY NUMBER COUNT TASK... forgets some tasks of an array. Their events stay, so none can start again.
cr_forget() (
    cd "$cr_root/jobs/$1" 2>/dev/null || return 0
    for task in "${@:5}"; do
        cr_event "$1" "$task" forgotten || return
    done
    for task in "${@:5}"; do echo "$task.out $task.err log-$task"; done | xargs rm -f
    if (($(find . -name '*.events' -exec grep -l '^forgotten ' {} + | wc -l) >= $4)); then
        cd .. && cr_discard "$@"
    fi
)
