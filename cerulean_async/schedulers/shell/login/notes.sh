# shellcheck shell=bash disable=SC2034,SC2154
# What clients note on a submission. Each host appends to a log of its own: `record` for the first, then `record.2`...

# This host's name as a writer. It includes the boot id, as two login nodes may have one name.
cr_writer=''
read -r -n 8 cr_writer 2>/dev/null </proc/sys/kernel/random/boot_id
cr_writer=$HOSTNAME/$cr_writer
# The submission for which $cr_log was last found.
cr_log_tag=''

# cr_find_log TAG sets $cr_log to this host's log, which it makes if there is none. A log's first line names its writer.
cr_find_log() {
    local tag=$1 number=1 writer
    [[ $cr_log_tag == "$tag" ]] && return
    local first=$cr_root/jobs/$tag/record
    cr_log=$first
    while writer='' && [[ -f $cr_log ]] && read -r _ _ writer _ <"$cr_log" && [[ $writer != "$cr_writer" ]]; do
        [[ $writer ]] || break
        cr_log=$first.$((++number))
        [[ -e $cr_log ]] || cr_write_once "$cr_log" "cerulean-record 2 $cr_writer" 2>/dev/null
    done
    # With a full quota, sharing the first log only risks a line, where giving up would lose it for certain.
    [[ $writer == "$cr_writer" ]] || cr_log=$first
    cr_log_tag=$tag
}

# cr_note TAG LINE adds a line to this host's log. It does nothing if the record has been removed.
cr_note() {
    local tag=$1 line=$2
    [[ -e $cr_root/jobs/$tag/record ]] || return 0
    cr_find_log "$tag"
    cr_append "$cr_log" "$line"
}

# cr_check_notes TAG fails if the log has no room. Unlike bash, cat notices an error that NFS reports only at close.
cr_check_notes() {
    local tag=$1
    [[ -e $cr_root/jobs/$tag/record ]] || return 0
    cr_find_log "$tag"
    echo | cat >>"$cr_log"
}

# cr_note_task TAG TASK SIGNS KIND [DETAILS] notes an event of one task. SIGNS is how many lines the job itself had
# written by then, which gives the note its place among them.
# The time is that of the last cr_clock, as an old bash needs a process to tell it.
cr_note_task() {
    local tag=$1 task=$2 signs=$3 kind=$4 details=${5-}
    cr_note "$tag" "$task $signs $kind $cr_now${details:+ $details}" || return
    # A task that has been given an ending must not start after all, so its events file is taken.
    ((signs)) || cr_create "$cr_root/jobs/$tag/$task.events"
    return 0
}

# cr_tell_parents TAG names a new submission in the folder `children` of each of its parents, so that `forget` finds it
# without a search. Call it once the record is written: a name that leads to no record is taken away.
cr_tell_parents() {
    local tag=$1 parent previous='' folder folders=() missing=()
    while read -r parent _; do
        [[ $parent != - && $parent != "$previous" ]] || continue
        previous=$parent
        cr_has_record "$parent" || continue
        folder=$cr_root/jobs/$parent/children
        folders+=("$folder")
        [[ -d $folder ]] || missing+=("$folder")
        if ((${#missing[@]} == 200)); then
            mkdir -m 700 "${missing[@]}" 2>/dev/null
            missing=()
        fi
    done <"$cr_root/jobs/$tag/parents"
    ((${#missing[@]} == 0)) || mkdir -m 700 "${missing[@]}" 2>/dev/null
    for folder in "${folders[@]}"; do
        cr_reopen "${folder%/*}"
        true 2>/dev/null >>"$folder/$tag" && continue
        parent=${folder%/*}
        # Unless the parent has just been removed, this second try prints the cause.
        ! cr_has_record "${parent##*/}" || { mkdir -p "$folder" && true >>"$folder/$tag"; } || return
    done
}

# cr_flag_missed TAG makes every listing name the submission, so that whoever sees its tasks alive clears their misses.
cr_flag_missed() {
    local tag=$1
    [[ -d $cr_root/missed ]] || mkdir -m 700 "$cr_root/missed"
    true >>"$cr_root/missed/$tag"
}

# cr_unflag_missed TAG undoes that.
cr_unflag_missed() {
    local tag=$1
    cr_reopen "$cr_root/missed"
    [[ ! -e $cr_root/missed/$tag ]] || rm -f "$cr_root/missed/$tag"
}
