# shellcheck shell=bash disable=SC2154
# Removing records, for `forget` and `prune`, and for a submit that is given up.

# Sets $cr_disk_now by the clock that dates our files, which on NFS is the server's.
cr_disk_clock() {
    touch -c "$cr_root" && cr_disk_now=$(date -r "$cr_root" +%s)
}

# cr_discard_empty MINUTES removes the keys, drafts and folders that interrupted submits left at least that long ago.
cr_discard_empty() {
    local minutes=$1
    [[ -d $cr_root/keys ]] && cr_disk_clock && cr_clock || return 0
    # find counts by this host's clock. If the server's is behind, files look older than they are.
    local behind=$((cr_now > cr_disk_now ? (cr_now - cr_disk_now) / 60 : 0))
    find "$cr_root"/{keys,jobs} -mindepth 1 -maxdepth 1 \( -empty -o -name '*.draft-*' \) \
        -mmin "+$((minutes + behind))" -delete 2>/dev/null
    return 0
}

# cr_discard TAG KEY [NUMBER] removes a submission's record. Its key goes first, so that it never leads nowhere.
cr_discard() {
    local tag=$1 key=$2 number=${3-} pointer target
    local folder=$cr_root/jobs/$tag
    # Only one client at a time may go on, as a slower one could remove the key of a newer submission.
    # After a minute, that client is taken to have died.
    if ! cr_create "$folder/discarding" && [[ -e $folder/discarding ]]; then
        cr_disk_clock && ((cr_disk_now - $(date -r "$folder/discarding" +%s || echo 0) <= 60)) && return 0
    fi
    for pointer in keys ids; do cr_reopen "$cr_root/$pointer"; done
    for pointer in "$cr_root/keys/$key" ${number:+"$cr_root/ids/$number" "$cr_root/ids/$number"@*}; do
        if read -r target 2>/dev/null <"$pointer" && [[ $target == "$tag" ]]; then rm "$pointer" || return; fi
    done
    # The record goes before the decisions, so that a job which makes one of them again can tell that it is too late.
    rm -rf "$folder/record" "$folder" "$cr_root/missed/$tag"
}

# cr_list_forgotten TAG prints a line for each task that has been forgotten.
cr_list_forgotten() {
    local tag=$1
    cr_list_logs "$cr_root/jobs/$tag/record"
    LC_ALL=C awk '$3 == "forgotten" && / \.$/ && !seen[$1]++' "${cr_logs[@]}" /dev/null
}

# cr_forget TAG KEY NUMBER COUNT TASK... forgets some tasks of an array. Their events stay, so none can start again.
# The record goes once all COUNT tasks have been forgotten.
cr_forget() {
    local tag=$1 key=$2 number=$3 count=$4 task
    shift 4
    cr_has_record "$tag" || return 0
    for task; do
        cr_note_task "$tag" "$task" 0 forgotten || return
    done
    cr_check_notes "$tag" || return
    for task; do echo "$task.out $task.err $task.signals $task.cerulean-task log-$task"; done | (cd "$cr_root/jobs/$tag" && xargs rm -rf)
    cr_reopen "$cr_root/jobs/$tag"
    if (($(cr_list_forgotten "$tag" | wc -l) >= count)); then cr_discard "$tag" "$key" "$number"; fi
}
