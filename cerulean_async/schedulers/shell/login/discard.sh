# shellcheck shell=bash disable=SC2154

# cr_disk_clock sets $cr_disk_now by the clock that dates our files, which on NFS is the server's.
cr_disk_clock() {
    touch -c "$cr_root" && cr_disk_now=$(date -r "$cr_root" +%s)
}

# cr_discard_empty MINUTES removes the keys, drafts and folders that interrupted submits have left.
cr_discard_empty() {
    [[ -d $cr_root/keys ]] && cr_disk_clock && cr_clock || return 0
    local behind=$((cr_now > cr_disk_now ? (cr_now - cr_disk_now) / 60 : 0))
    find "$cr_root"/{keys,jobs} -mindepth 1 -maxdepth 1 \( -empty -o -name '*.draft-*' \) \
        -mmin "+$(($1 + behind))" -delete 2>/dev/null
    return 0
}

# cr_discard TAG KEY [NUMBER] removes a submission's record. Its key goes first, so that it never leads nowhere.
cr_discard() {
    local folder=$cr_root/jobs/$1 pointer tag
    # Of two that race, the slower could remove the key of a newer submission.
    if ! cr_create "$folder/discarding" && [[ -e $folder/discarding ]]; then
        cr_disk_clock && ((cr_disk_now - $(date -r "$folder/discarding" +%s || echo 0) <= 60)) && return 0
    fi
    for pointer in keys ids; do cr_reopen "$cr_root/$pointer"; done
    for pointer in "$cr_root/keys/$2" ${3:+"$cr_root/ids/$3" "$cr_root/ids/$3"@*}; do
        if read -r tag 2>/dev/null <"$pointer" && [[ $tag == "$1" ]]; then rm "$pointer" || return; fi
    done
    # The record goes before the decisions, so that a job which makes one of them again can tell that it is too late.
    rm -rf "$folder/record" "$folder" "$cr_root/missed/$1"
}

# cr_list_forgotten TAG prints a line for each task that has been forgotten.
cr_list_forgotten() {
    cr_list_logs "$cr_root/jobs/$1/record"
    LC_ALL=C awk '$3 == "forgotten" && / \.$/ && !seen[$1]++' "${cr_logs[@]}" /dev/null
}

# cr_forget TAG KEY NUMBER COUNT TASK... forgets some tasks of an array. Their events stay, so none can start again.
cr_forget() {
    local task
    cr_has_record "$1" || return 0
    for task in "${@:5}"; do
        cr_note_task "$1" "$task" 0 forgotten || return
    done
    cr_check_notes "$1" || return
    for task in "${@:5}"; do echo "$task.out $task.err log-$task"; done | (cd "$cr_root/jobs/$1" && xargs rm -f)
    cr_reopen "$cr_root/jobs/$1"
    if (($(cr_list_forgotten "$1" | wc -l) >= $4)); then cr_discard "$@"; fi
}
