# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# The inner half of job.sh: `job.sh launch TASK SIGNALS EVENTS` prepares one task and becomes its command.
# It is not a function, because what `setup` declares would then be local.
# Every variable here begins with cr_, even a local one, as `setup` may have made any other name read-only.

# cr_event KIND [DETAILS] adds a line to this run's log. It reads the line back, for the same reason as cr_write.
cr_event() {
    local cr_kind=$1 cr_details=${2-} cr_text cr_line
    cr_clock
    cr_text="$cr_kind $cr_now${cr_details:+ $cr_details}"
    cr_append "$cr_events" "$cr_text" || return 1
    while IFS='' read -r cr_line; do
        if [[ $cr_line == "$cr_text ." ]]; then return 0; fi
    done <"$cr_events"
    return 1
}

# Sets $cr_command, $cr_directory and the rest from the task's line, which job_script.py writes. The tasks of a batch
# script all share one.
cr_load_task() {
    local cr_line=$((cr_task + 1))
    cr_inputs=() cr_outputs=()
    [[ -z $cr_is_script$cr_has_one_task ]] || cr_line=1
    eval "$(sed -n "$cr_line{s/^[^"$'\t'"]*//p;q;}" "$cr_root/jobs/$cr_tag/tasks")"
}

if [[ ${1-} == launch ]]; then
    cr_task=$2 cr_early_signals=$3 cr_events=$4
    # These signals came before there was a process to take them.
    for cr_name in $cr_early_signals; do kill -s "$cr_name" $$; done
    set +eu --
    # Until here, whatever a login profile printed was discarded.
    exec >&8 2>&9 8>&- 9>&-

    # cr_fail REASON notes why the command cannot start, and exits.
    cr_fail() {
        local cr_reason=${1:0:2000}
        cr_event failed "${cr_reason//[$'\n\r']/ }"
        exit 1
    }

    # cr_prepare_output FILE makes the file's folder, and empties the file. But a job that is run again adds to its
    # output, so that the offsets of followers stay true.
    # Only a regular file is opened here, as the reader of a FIFO would take the closing for its end.
    cr_prepare_output() {
        local cr_file=$1
        [[ -d ${cr_file%/*}/ ]] || mkdir -p "${cr_file%/*}" || return
        [[ $cr_rerun || ! -f $cr_file ]] || true >"$cr_file"
    }

    # cr_note_step COMMAND LINE is called before each command of setup, and once more before the ERR trap's own. So it
    # keeps one step behind. In that trap, $BASH_COMMAND is the trap's own or a function's last, depending on the bash.
    cr_note_step() {
        ((${#BASH_SOURCE[@]} <= 2)) || return 0
        # Only the start of the command is searched for its first word, which takes bash quadratic time.
        local cr_text=$1 cr_start=${1:0:200} cr_line=$2
        cr_step=$cr_next_step cr_step_line=$cr_next_line cr_next_line=$cr_line
        # Only a command that stands in setup counts, and not one that an `eval` has made.
        if [[ $cr_setup == *"${cr_start%% *}"* && $cr_text != *cr_setup* ]]; then cr_next_step=$cr_text; fi
    }

    # cr_setup_failed CODE LINE is the ERR trap during setup. Unlike `set -e`, it leaves alone what fails inside
    # `module`, `conda` and sourced files, which expect to go on.
    cr_setup_failed() {
        ((${#BASH_SOURCE[@]} <= 2)) || return 0
        set +eux
        local cr_code=$1 cr_line=$2 cr_errors='' cr_failed=$cr_step
        if ! "$BASH" --norc -O extglob -n <<<"$cr_setup" 2>/dev/null; then
            # The message of a syntax error quotes the line itself.
            cr_failed=''
        elif ((cr_line > cr_step_line)); then
            # The DEBUG trap does not see a subshell, so its whole line stands for it.
            cr_failed=$(command -p sed -n "$((cr_line - cr_first_line))p" <<<"$cr_setup")
            cr_failed=${cr_failed:-$cr_step}
        fi
        [[ ! -f $cr_stderr ]] || cr_errors=$(command -p tail -c 400 "$cr_stderr")
        cr_fail "setup failed with exit code $cr_code${cr_failed:+ at \`${cr_failed:0:200}\`}${cr_errors:+: $cr_errors}"
    }

    cr_rerun=${CERULEAN_RERUN-}
    unset CERULEAN_RERUN CERULEAN_ARRAY_INDEX CERULEAN_SLOTS
    # By these, current_job() tells this job from one that has only inherited its variables.
    cr_markers=''
    for cr_name in "${cr_marker_variables[@]}"; do cr_markers+="|${!cr_name-}"; done
    export CERULEAN_NATIVE_MARKERS=${cr_markers#|}
    cr_spreads=- cr_queue=''
    cr_load_task
    cr_find_allocation
    [[ $cr_command ]] || cr_fail "the job's record is damaged: it holds no command"

    cr_refresh "$cr_directory"
    for cr_name in "$cr_stdout" "$cr_stderr"; do cr_refresh "$cr_name" "$cr_directory"; done
    cd "$cr_directory" 2>/dev/null || cr_fail "the working directory $cr_directory is missing or cannot be entered"
    # Pasted scripts expect these to name their own folder, but the job was submitted from that of its record.
    for cr_name in "${cr_submit_directory_variables[@]}"; do
        [[ -z ${!cr_name-} ]] || export "$cr_name=$PWD"
    done
    for cr_name in "$cr_stdout" "$cr_stderr"; do
        [[ -z $cr_name ]] || cr_prepare_output "$cr_name" || cr_fail "the output file $cr_name cannot be written"
    done
    [[ -z $cr_stdout ]] || exec >>"$cr_stdout" || cr_fail "the output file $cr_stdout cannot be written"
    [[ -z $cr_stderr ]] || exec 2>>"$cr_stderr" || cr_fail "the output file $cr_stderr cannot be written"
    cr_event opened
    for cr_name in "${cr_inputs[@]}"; do
        cr_reopen "$PWD"
        cr_refresh "$cr_name" "$PWD"
        [[ -r $cr_name ]] || cr_fail "the input $cr_name is missing or cannot be read"
    done

    cr_before_setup
    cr_next_step='' cr_next_line=0
    trap 'cr_setup_failed "$?" "$LINENO"' ERR
    # The call's last word restores $_ for the next line of setup.
    trap '{ cr_note_step "$BASH_COMMAND" "$LINENO" "$_"; } 2>/dev/null' DEBUG
    eval $'cr_first_line=$LINENO\n'"$cr_setup"
    trap - ERR DEBUG
    cr_after_setup

    # The input is looked for only now, as setup may have had another host make it.
    cr_refresh "$cr_stdin" 2>/dev/null || true
    { [[ -r $cr_stdin ]] && exec <"$cr_stdin"; } || cr_fail "the input file $cr_stdin is missing or cannot be read"
    { eval "$cr_environment"; } 2>/dev/null || cr_fail "environment names a variable that bash does not let anyone set"
    cr_event launched "$$ ${cr_cpus:--} $cr_nodes $cr_spreads ${cr_queue:--}" 2>/dev/null || exit 1

    # A lone program takes this shell's place, and so gets signals as it would by itself.
    [[ $(type -t -- "$cr_program") != file ]] || eval "exec $cr_command"
    # Where TERM goes to the whole group, the shell outlasts the program in the foreground, which may want to save its
    # state. Elsewhere the wrapper sees to that. A trap from setup stays.
    if [[ $cr_term_reaches_group && -z $(trap -p TERM) ]]; then
        trap 'trap - TERM; kill -TERM $$' TERM
    fi
    eval "$cr_command"
    exit
fi
