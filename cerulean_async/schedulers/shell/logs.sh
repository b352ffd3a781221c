# shellcheck shell=bash disable=SC2154
# Reading logs that have one file for each writer: FIRST, FIRST.2, FIRST.3 and so on.

# cr_list_logs FIRST sets the array $cr_logs to their files.
cr_list_logs() {
    local first=$1 next=$1
    cr_logs=()
    while [[ -f $next ]]; do
        cr_logs+=("$next")
        next=$first.$((${#cr_logs[@]} + 1))
    done
}

# cr_print_events TAG TASK prints what the task's runs have written, and then what clients have noted on it.
cr_print_events() {
    local tag=$1 task=$2
    cr_list_logs "$cr_root/jobs/$tag/$task.events"
    command cat "${cr_logs[@]}" /dev/null || return
    echo
    cr_list_logs "$cr_root/jobs/$tag/record"
    LC_ALL=C command sed -n "s/^$task [0-9]* //p" "${cr_logs[@]}" /dev/null
}
