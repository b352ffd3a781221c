# shellcheck shell=bash disable=SC2154
# Keeping tasks from starting. Whoever first makes a task's events file decides: the job makes a regular file, and a
# withdrawal makes a symbolic link. A link needs no content, and one process can make thousands.

# cr_link_events TAG TASK... withdraws those that have not started.
cr_link_events() {
    local folder=$cr_root/jobs/$1 task targets=()
    for task in "${@:2}"; do
        [[ -e $folder/$task.events || -L $folder/$task.events ]] || targets+=("withdrawn/$task.events")
    done
    ((${#targets[@]} == 0)) || ln -s "${targets[@]}" "$folder/"
    cr_reopen "$folder"
}

# cr_count_signs TAG TASK sets $cr_signs to the number of lines that the job has written.
cr_count_signs() {
    local LC_ALL=C log line
    cr_signs=0
    cr_list_logs "$cr_root/jobs/$1/$2.events"
    for log in "${cr_logs[@]}"; do
        while read -r line; do [[ $line != *' .' ]] || cr_signs=$((cr_signs + 1)); done <"$log"
    done
}

# cr_cancel TAG HOW TASK... withdraws each task, or else marks it, as its scheduler may not say who ended it.
# HOW is "unseen" for tasks that are not in the queue, and otherwise empty.
cr_cancel() {
    local task
    cr_link_events "$1" "${@:3}"
    for task in "${@:3}"; do
        if [[ -L $cr_root/jobs/$1/$task.events ]]; then
            cr_note_task "$1" "$task" 0 withdrawn
        else
            cr_count_signs "$1" "$task"
            cr_note_task "$1" "$task" "$cr_signs" cancel "$2"
        fi
        cr_announce "$1" "$task"
    done
    return 0
}

# cr_withdraw TAG TASK... prints the name of each task that never ran and never will.
cr_withdraw() {
    local task failed=0
    cr_link_events "$@"
    for task in "${@:2}"; do
        if [[ -L $cr_root/jobs/$1/$task.events ]]; then
            cr_note_task "$1" "$task" 0 withdrawn # The link has decided, so this may fail.
            echo "$1 $task"
        elif [[ ! -e $cr_root/jobs/$1/$task.events ]]; then
            failed=1
        fi
    done
    return "$failed"
}
