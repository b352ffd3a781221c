# shellcheck shell=bash disable=SC2154
# Reading a job's output while it grows, for `follow`.

# cr_follow TAG TASK STAGE FILE START SIZE prints up to SIZE bytes of a task's output, from byte START on.
# STAGE is "opened" once the file is known to be the task's own. engine/follow.py has the same exit codes.
cr_follow() {
    local LC_ALL=C tag=$1 task=$2 stage=$3 file=$4 start=$5 size=$6
    local folder=$cr_root/jobs/$tag not_opened=10 absent=11 unreadable=12 not_a_file=13 forgotten=14
    cr_reopen "$cr_root/jobs"
    cr_reopen "$folder"
    if [[ $stage != opened ]] && ! cr_has_opened "$folder/$task.events" && ! cr_has_streamed "$tag" "$task" "$file"; then
        cr_is_forgotten "$tag" "$task" && return "$forgotten"
        return "$not_opened"
    fi
    cr_refresh "$file" "$folder"
    if [[ ! -e $file ]]; then
        cr_is_forgotten "$tag" "$task" && return "$forgotten"
        return "$absent"
    elif [[ -c $file ]]; then
        # A device, such as /dev/null, has no output to show.
        return 0
    elif [[ ! -f $file ]]; then
        # A read of a FIFO would hang, and would take the output from its reader.
        return "$not_a_file"
    elif [[ ! -r $file ]]; then
        return "$unreadable"
    fi
    tail -c "+$start" "$file" | head -c "$size"
    [[ ${PIPESTATUS[*]} == "0 0" ]]
}

# cr_has_opened EVENTS succeeds once a run has opened its output files.
# It starts no process, as hundreds of followers may be waiting for their jobs.
cr_has_opened() {
    local first_log=$1 log events
    cr_list_logs "$first_log"
    for log in "${cr_logs[@]}"; do
        read -r -d '' -n 1048576 events <"$log"
        [[ $events == *$'\nopened '* ]] && return
    done
    return 1
}

# cr_has_streamed TAG TASK FILE succeeds once the file is that of a job whose files HTCondor transfers, and whose events
# therefore come only at its end. The job must have started, and have written the file, which it may do only as it ends.
cr_has_streamed() {
    local folder=$cr_root/jobs/$1 task=$2 file=$3 owner
    [[ -e $folder/cerulean-job.sh ]] && read -r owner _ <"$folder/owner" || return
    cr_refresh "$file" "$folder"
    [[ -s $file && ! $folder/job.sh -nt $file ]] && cr_reopen "$folder/userlog" || return
    grep -qs "^001 (0*$owner\.0*$task\." "$folder/userlog"
}

# cr_is_forgotten TAG TASK succeeds if the task, or its whole record, has been forgotten.
# A forgotten task has an events file and a waiting one has none, so waiting tasks cost no process here.
cr_is_forgotten() {
    local tag=$1 task=$2
    local folder=$cr_root/jobs/$tag
    [[ -x $cr_root/jobs && ! -e $folder ]] && return
    [[ -e $folder/$task.events || -L $folder/$task.events ]] && cr_print_events "$tag" "$task" | grep -q '^forgotten '
}
