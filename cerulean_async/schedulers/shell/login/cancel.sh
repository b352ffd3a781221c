# shellcheck shell=bash disable=SC2154
# Keeping tasks from starting. Whoever first makes a task's events file decides: the job makes a regular file, and a
# withdrawal makes a symbolic link. A link needs no content, and one process can make thousands.

# cr_link_events TAG TASK... withdraws those of the tasks that have not started.
cr_link_events() {
    local folder=$cr_root/jobs/$1 task targets=()
    shift
    for task; do
        [[ -e $folder/$task.events || -L $folder/$task.events ]] || targets+=("withdrawn/$task.events")
    done
    ((${#targets[@]} == 0)) || ln -s "${targets[@]}" "$folder/"
    cr_reopen "$folder"
}

# cr_count_signs TAG TASK sets $cr_signs to the number of lines that the job has written.
cr_count_signs() {
    local LC_ALL=C tag=$1 task=$2 log line
    cr_signs=0
    cr_list_logs "$cr_root/jobs/$tag/$task.events"
    for log in "${cr_logs[@]}"; do
        while read -r line; do [[ $line != *' .' ]] || cr_signs=$((cr_signs + 1)); done <"$log"
    done
}

# cr_cancel TAG HOW TASK... withdraws each task, or else notes the cancel, as its scheduler may not say who ended it.
# HOW is "unseen" for tasks that are not in the queue, and otherwise empty.
cr_cancel() {
    local tag=$1 how=$2 task
    shift 2
    cr_link_events "$tag" "$@"
    for task; do
        if [[ -L $cr_root/jobs/$tag/$task.events ]]; then
            cr_note_task "$tag" "$task" 0 withdrawn
        else
            cr_count_signs "$tag" "$task"
            cr_note_task "$tag" "$task" "$cr_signs" cancel "$how"
        fi
        cr_announce "$tag" "$task"
    done
    return 0
}

# cr_withdraw TAG TASK... prints "TAG TASK" for each task that never ran and never will.
cr_withdraw() {
    local tag=$1 task failed=0
    shift
    cr_link_events "$tag" "$@"
    for task; do
        if [[ -L $cr_root/jobs/$tag/$task.events ]]; then
            # The link has decided, so it does no harm if this note cannot be written.
            cr_note_task "$tag" "$task" 0 withdrawn
            echo "$tag $task"
        elif [[ ! -e $cr_root/jobs/$tag/$task.events ]]; then
            failed=1
        fi
    done
    return "$failed"
}
