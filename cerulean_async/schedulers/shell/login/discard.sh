# shellcheck shell=bash disable=SC2154
# Removing records, for `forget` and `prune`, and for a submit that is given up.
# The removal of a record lists no folder but its own, so it costs the same however many there are.

# Sets $cr_disk_now by the clock that dates our files, which on NFS is the server's.
cr_disk_clock() {
    touch -c "$cr_root" && cr_disk_now=$(date -r "$cr_root" +%s)
}

# cr_older_than MINUTES sets $cr_mmin to the argument of find's -mmin for that age.
cr_older_than() {
    local minutes=$1
    cr_disk_clock && cr_clock || return
    # find counts by this host's clock. If the server's is behind, files look older than they are.
    cr_mmin=+$((minutes + (cr_now > cr_disk_now ? (cr_now - cr_disk_now) / 60 : 0)))
}

# cr_discard_leftovers MINUTES TAG... removes those of the folders that have had no record for at least that long.
# An interrupted submit leaves such a folder, and so does an interrupted removal.
cr_discard_leftovers() {
    local minutes=$1 tag folders=()
    shift
    cd "$cr_root/jobs" && cr_older_than "$minutes" || return 0
    for tag; do
        cr_reopen "$tag"
        if [[ -x $tag && ! -e $tag/record && ! -L $tag/record ]]; then folders+=("$tag"); fi
    done
    ((${#folders[@]} == 0)) || find "${folders[@]}" -prune -mmin "$cr_mmin" -exec rm -rf {} + 2>/dev/null
    return 0
}

# cr_discard_empty MINUTES removes the drafts, and whatever is empty, that submits left at least that long ago.
# It passes over the folders that have a tag for a name, as it would have to open each.
cr_discard_empty() {
    local minutes=$1 any_tag='????????????????????'
    [[ -d $cr_root/keys ]] && cr_older_than "$minutes" || return 0
    find "$cr_root"/{keys,jobs} -mindepth 1 -maxdepth 1 ! -name "$any_tag" \( -empty -o -name '*.draft-*' \) \
        -mmin "$cr_mmin" -delete 2>/dev/null
    return 0
}

# cr_discard TAG KEY [ID...] removes a submission's record, and those of its files in `keys` and `ids` that lead to it.
cr_discard() {
    local failed
    failed=$(cr_discard_each "$*") && [[ -z $failed ]]
}

# cr_discard_each "TAG KEY [ID...]"... does for each argument what cr_discard does, and prints "!TAG" if that fails.
# Records go in groups, as a fork for each would cost more than the removal. No group waits long to be removed.
cr_discard_each() (
    group=() began=$SECONDS
    if ! cd "$cr_root"; then
        printf '!%s\n' "${@%% *}"
        exit
    fi
    for line; do
        tag=${line%% *}
        # Only one client at a time may go on, as a slower one could remove the key of a newer submission.
        if cr_create "jobs/$tag/discarding"; then
            group+=("$line")
            ((SECONDS - began < 2)) && continue
        elif cr_is_being_discarded "$tag"; then
            ((SECONDS - began < 2)) && continue
        else
            # Nothing keeps other clients from this one, so it must not wait for its group to fill.
            group+=("$line")
        fi
        cr_discard_group "${group[@]}"
        group=() began=$SECONDS
    done
    cr_discard_group "${group[@]}"
)

# cr_is_being_discarded TAG succeeds if another client has begun that. After a minute, it is taken to have died.
cr_is_being_discarded() {
    local mark=jobs/$1/discarding
    [[ -e $mark ]] && cr_disk_clock && ((cr_disk_now - $(date -r "$mark" +%s || echo 0) <= 60))
}

# cr_discard_group "TAG KEY [ID...]"... removes those records. Their keys go first, so that none ever leads nowhere.
cr_discard_group() {
    local line tag pointers=() tags=() files=() all_gone=1
    (($#)) || return 0
    cr_reopen keys
    cr_reopen ids
    # shellcheck disable=SC2086 # The line is split into its words.
    for line; do cr_add_pointers $line; done
    ((${#pointers[@]} == 0)) || rm -f "${pointers[@]}" || all_gone=
    for line; do
        tag=${line%% *} pointers=()
        # shellcheck disable=SC2086
        [[ $all_gone ]] || cr_add_pointers $line
        if ((${#pointers[@]})); then
            echo "!$tag"
            files+=("jobs/$tag/discarding") # So that the next try does not leave the record to this one.
            continue
        fi
        tags+=("$tag")
        # The record goes before the decisions, so that a job which makes one of them again can tell that it is too late.
        files+=("jobs/$tag/record" "jobs/$tag" "missed/$tag")
    done
    ((${#files[@]} == 0)) || rm -rf "${files[@]}" || for tag in "${tags[@]}"; do
        [[ ! -e jobs/$tag ]] || echo "!$tag"
    done
}

# cr_add_pointers TAG KEY [ID...] adds to $pointers the files of the key and the ids, if they lead to the submission.
cr_add_pointers() {
    local tag=$1 pointer=keys/$2 target
    shift 2
    while true; do
        if read -r target 2>/dev/null <"$pointer" && [[ $target == "$tag" ]]; then pointers+=("$pointer"); fi
        (($#)) || return 0
        pointer=ids/$1
        shift
    done
}

# cr_forget TAG TASK... forgets some tasks of an array. Their events stay, so none can start again.
cr_forget() {
    local tag=$1 task
    shift
    cr_has_record "$tag" || return 0
    for task; do
        cr_note_task "$tag" "$task" 0 forgotten || return
    done
    cr_check_notes "$tag" || return
    (
        cd "$cr_root/jobs/$tag" || exit
        files=()
        for task; do files+=("$task".{out,err,signals,cerulean-task} "log-$task"); done
        exec rm -rf "${files[@]}"
    )
    return 0
}

# cr_drop_children TAG CHILD... takes the names of finished children away, so that no later `forget` asks about them.
cr_drop_children() {
    local tag=$1
    shift
    (cd "$cr_root/jobs/$tag/children" && exec rm -f "$@") 2>/dev/null
    return 0
}

# cr_all_forgotten TAG COUNT succeeds if so many tasks have been forgotten.
# Counting reads all notes. So for a large array it leaves in `recount` the least size that the logs must reach before
# the answer can change. As logs only grow, that holds whichever host wrote it, and when.
cr_all_forgotten() {
    local tag=$1 count=$2 size least='' mark='' left shortest_note=25
    local hint=$cr_root/jobs/$tag/recount
    cr_list_logs "$cr_root/jobs/$tag/record"
    size=$(exec wc -c "${cr_logs[@]}" /dev/null) || return
    size=${size##*$'\n'}
    size=${size//[!0-9]/}
    [[ ! -f $hint ]] || read -r least mark <"$hint"
    if [[ $mark == . && $least != *[!0-9]* ]] && ((size < 10#$least)); then return 1; fi
    left=$((count - $(LC_ALL=C awk '$3 == "forgotten" && / \.$/ && !seen[$1]++' "${cr_logs[@]}" /dev/null | wc -l)))
    ((left < 100)) || printf '%015d .\n' $((size + left * shortest_note)) 2>/dev/null 1<>"$hint"
    ((left <= 0))
}

# cr_discard_if_forgotten TAG COUNT KEY [ID...] removes an array's record if all COUNT tasks have been forgotten.
cr_discard_if_forgotten() {
    local tag=$1 count=$2
    shift 2
    if cr_has_record "$tag" && cr_all_forgotten "$tag" "$count"; then cr_discard "$tag" "$@"; fi
}
