# shellcheck shell=bash disable=SC2154

# cr_disk_clock sets $cr_disk_now by the clock that dates our files, which on NFS is the server's.
cr_disk_clock() {
    touch -c "$cr_root" && cr_disk_now=$(date -r "$cr_root" +%s)
}

# cr_discard_empty MINUTES removes the keys and folders that interrupted submits never came to fill.
cr_discard_empty() {
    [[ -d $cr_root/keys ]] && cr_disk_clock && cr_clock || return 0
    local behind=$((cr_now > cr_disk_now ? (cr_now - cr_disk_now) / 60 : 0))
    find "$cr_root"/{keys,jobs} -mindepth 1 -maxdepth 1 -empty -mmin "+$(($1 + behind))" -delete 2>/dev/null
    return 0
}

# cr_discard TAG KEY [NUMBER] removes a submission's record. Its key goes first, so that it never leads nowhere.
cr_discard() {
    local folder=$cr_root/jobs/$1 pointer tag
    # Of two that race, the slower could remove the key of a newer submission.
    if ! cr_create "$folder/discarding" && [[ -e $folder/discarding ]]; then
        cr_disk_clock && ((cr_disk_now - $(date -r "$folder/discarding" +%s || echo 0) <= 60)) && return 0
    fi
    for pointer in "$cr_root/keys/$2" ${3:+"$cr_root/ids/$3" "$cr_root/ids/$3"@*}; do
        if read -r tag 2>/dev/null <"$pointer" && [[ $tag == "$1" ]]; then rm "$pointer" || return; fi
    done
    rm -rf "$folder" "$cr_root/missed/$1"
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
