# shellcheck shell=bash disable=SC2034,SC2154
# What clients note on a submission. Each host appends to a log of its own: `record` for the first, then `record.2`...

# Two login nodes may have one name.
cr_writer=''
read -r -n 8 cr_writer 2>/dev/null </proc/sys/kernel/random/boot_id
cr_writer=$HOSTNAME/$cr_writer
cr_log_tag=''

# cr_find_log TAG sets $cr_log to this host's log, which it makes if there is none. A log's first line names its writer.
cr_find_log() {
    local first=$cr_root/jobs/$1/record number=1 writer
    [[ $cr_log_tag == "$1" ]] && return
    cr_log=$first
    while writer='' && [[ -f $cr_log ]] && read -r _ _ writer _ <"$cr_log" && [[ $writer != "$cr_writer" ]]; do
        [[ $writer ]] || break
        cr_log=$first.$((++number))
        [[ -e $cr_log ]] || cr_decide "$cr_log" "cerulean-record 2 $cr_writer" 2>/dev/null
    done
    # With a full quota, sharing the first log only risks a line, where giving up would lose it for certain.
    [[ $writer == "$cr_writer" ]] || cr_log=$first
    cr_log_tag=$1
}

# cr_note TAG LINE does nothing if the record has been removed.
cr_note() {
    [[ -e $cr_root/jobs/$1/record ]] || return 0
    cr_find_log "$1"
    cr_append "$cr_log" "$2"
}

# cr_check_notes TAG fails if the log has no room. Unlike bash, cat notices an error that NFS reports only at close.
cr_check_notes() {
    [[ -e $cr_root/jobs/$1/record ]] || return 0
    cr_find_log "$1"
    echo | cat >>"$cr_log"
}

# cr_note_task TAG TASK SIGNS KIND [DETAILS]. SIGNS is how many lines the job had written, which orders the two.
# The time is that of the last cr_clock, as an old bash needs a process to tell it.
cr_note_task() {
    cr_note "$1" "$2 $3 $4 $cr_now${5:+ $5}" || return
    # A task that has been given an ending must not start after all.
    (($3)) || cr_create "$cr_root/jobs/$1/$2.events"
    return 0
}

# cr_flag_missed TAG makes every listing name the submission, so that whoever sees its tasks alive clears their misses.
cr_flag_missed() {
    [[ -d $cr_root/missed ]] || mkdir -m 700 "$cr_root/missed"
    true >>"$cr_root/missed/$1"
}

cr_unflag_missed() {
    cr_reopen "$cr_root/missed"
    [[ ! -e $cr_root/missed/$1 ]] || rm -f "$cr_root/missed/$1"
}
