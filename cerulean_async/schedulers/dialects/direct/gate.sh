# shellcheck shell=bash disable=SC2034,SC2154
# A Direct job's part of gate.sh, which shell/job/gate.sh explains. It starts the tasks itself.

cr_tick=0.2

cr_queued() {
    local processes tag
    processes=$(ps -ww -U "$UID" -o args=) || return 0
    for tag; do
        [[ $processes == *"/jobs/$tag/"* ]] && return
    done
    return 1
}

# A task is on hold while it has a file in `held`. A release moves that to `released`, where the gate finds it.
cr_folder=$cr_root/jobs/$cr_tag

# Succeeds if some task that may yet start is on hold, or has been released since the last look.
cr_has_holds() {
    local file
    for file in "$cr_folder"/held/*; do
        [[ -e $file && ! -e $cr_folder/${file##*/}.events && ! -L $cr_folder/${file##*/}.events ]] && return
    done
    for file in "$cr_folder"/released/*; do [[ -e $file ]] && return; done
}

# Prints each task as it is released, until none is on hold.
cr_print_released() {
    local file
    while cr_has_holds; do
        for file in "$cr_folder"/released/*; do rm "$file" 2>/dev/null && echo "${file##*/}"; done
        sleep 0.5
    done
}

# Starts the tasks whose numbers it reads, but for those that are on hold or have started.
# xargs would give up after a task that is killed or exits with 255, so a shell stands between them.
cr_start_tasks() {
    # shellcheck disable=SC2016
    xargs -n 1 -P "${cr_max_running:-32}" "$BASH" --norc -c \
        '[[ -z $1 || -e $0/held/$1 || -e $0/$1.events ]] || "$BASH" --norc "$0/job.sh" "$1"; true' "$cr_folder"
}

cr_admit() {
    cr_abandoned && return
    { seq 0 $((cr_count - 1)) && cr_print_released; } | cr_start_tasks
    # A task may have been put on hold while it waited for its turn.
    while cr_has_holds; do cr_print_released | cr_start_tasks; done
}
