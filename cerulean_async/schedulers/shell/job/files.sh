# shellcheck shell=bash disable=SC2034,SC2154
# `output_files`: a command that has not made one of them is no success. launch.sh checks `input_files`.

# Prints the first output that is missing. It runs in a subshell, as the task's line sets many variables.
cr_print_missing_output() (
    cr_load_task
    cd "$cr_directory" 2>/dev/null || cr_directory=''
    for path in "${cr_outputs[@]}"; do
        cr_refresh "$path" "$PWD"
        cr_reopen "$PWD"
        [[ $cr_directory && -e $path ]] || { printf '%s' "$path" && exit; }
    done
)

# Turns the exit code 0 into 1 if an output is missing, so that the scheduler starts no child either.
cr_check_outputs() {
    local missing='' problem cr_undelivered=''
    [[ $cr_has_outputs ]] || return
    ((cr_code)) || missing=$(cr_print_missing_output)
    cr_deliver_outputs
    ((cr_code == 0)) && [[ $missing$cr_undelivered && $(<"$cr_events") == *$'\nlaunched '* ]] || return
    problem="its output $cr_undelivered could not be collected"
    [[ -z $missing ]] || problem="did not make its output $missing"
    problem=${problem:0:2000}
    cr_event unmade "${problem//[$'\n\r']/ }"
    cr_code=1
}
