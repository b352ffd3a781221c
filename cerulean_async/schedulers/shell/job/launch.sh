# shellcheck shell=bash disable=SC2154,SC2317
# The inner half of job.sh: `job.sh launch TASK SIGNALS EVENTS` prepares one task and becomes its command.
# It is not a function, because what `setup` declares would then be local.

# cr_event KIND [DETAILS] adds a line to this run's log. It reads the line back, for the same reason as cr_write.
cr_event() {
    local cr_text cr_line
    cr_clock
    cr_text="$1 $cr_now${2:+ $2}"
    cr_append "$cr_events" "$cr_text" || return 1
    while IFS='' read -r cr_line; do
        if [[ $cr_line == "$cr_text ." ]]; then return 0; fi
    done <"$cr_events"
    return 1
}

if [[ ${1-} == launch ]]; then
    cr_task=$2 cr_events=$4
    # These came before there was a process to take them.
    for cr_name in $3; do kill -s "$cr_name" $$; done
    set +eu --
    exec >&8 2>&9 8>&- 9>&- # Until here, whatever a login profile printed was discarded.

    cr_fail() {
        local reason=${1:0:2000}
        cr_event failed "${reason//[$'\n\r']/ }"
        exit 1
    }

    # A job that is run again adds to its output, so that the offsets of followers stay true.
    # Only a regular file is opened here, as the reader of a FIFO would take the closing for its end.
    cr_prepare_output() {
        [[ -d ${1%/*}/ ]] || mkdir -p "${1%/*}" || return
        [[ $cr_rerun || ! -f $1 ]] || true >"$1"
    }

    # cr_note_step COMMAND LINE is called before each command of setup, and once more before the ERR trap's own. So it
    # keeps one step behind. In that trap, $BASH_COMMAND is the trap's own or a function's last, depending on the bash.
    cr_note_step() {
        ((${#BASH_SOURCE[@]} <= 2)) || return 0
        cr_step=$cr_next_step cr_step_line=$cr_next_line cr_next_line=$2
        if [[ $cr_setup == *"${1%% *}"* && $1 != *cr_setup* ]]; then cr_next_step=$1; fi # Not what an `eval` made.
    }

    # cr_setup_failed CODE LINE. Unlike `set -e`, it leaves alone what fails inside `module`, `conda` and sourced files,
    # which expect to go on.
    cr_setup_failed() {
        ((${#BASH_SOURCE[@]} <= 2)) || return 0
        set +eux
        local words='' step=$cr_step
        if ! "$BASH" --norc -O extglob -n <<<"$cr_setup" 2>/dev/null; then
            step='' # The message of a syntax error quotes the line.
        elif (($2 > cr_step_line)); then # A subshell is no step, so its line stands for it.
            step=$(command -p sed -n "$(($2 - cr_first_line))p" <<<"$cr_setup")
            step=${step:-$cr_step}
        fi
        [[ ! -f $cr_stderr ]] || words=$(command -p tail -c 400 "$cr_stderr")
        cr_fail "setup failed with exit code $1${step:+ at \`${step:0:200}\`}${words:+: $words}"
    }

    cr_rerun=${CERULEAN_RERUN-}
    unset CERULEAN_RERUN CERULEAN_ARRAY_INDEX CERULEAN_SLOTS
    # By these, current_job() tells this job from one that has only inherited its variables.
    export CERULEAN_NATIVE_MARKERS="${SLURM_JOB_ID-}|${PBS_JOBID-}|${SGE_JOB_SPOOL_DIR-}|${_CONDOR_JOB_AD-}"
    eval "$(sed -n "$((cr_task + 1)){s/^[^"$'\t'"]*//p;q;}" "$cr_root/jobs/$cr_tag/tasks")"
    [[ $cr_command ]] || cr_fail "the job's record is damaged: it holds no command"

    cr_refresh "$cr_directory"
    for cr_name in "$cr_stdout" "$cr_stderr"; do cr_refresh "$cr_name" "$cr_directory"; done
    cd "$cr_directory" 2>/dev/null || cr_fail "the working directory $cr_directory is missing or cannot be entered"
    for cr_name in SLURM_SUBMIT_DIR PBS_O_WORKDIR SGE_O_WORKDIR; do
        [[ -z ${!cr_name-} ]] || export "$cr_name=$PWD"
    done
    for cr_name in "$cr_stdout" "$cr_stderr"; do
        [[ -z $cr_name ]] || cr_prepare_output "$cr_name" || cr_fail "the output file $cr_name cannot be written"
    done
    [[ -z $cr_stdout ]] || exec >>"$cr_stdout" || cr_fail "the output file $cr_stdout cannot be written"
    [[ -z $cr_stderr ]] || exec 2>>"$cr_stderr" || cr_fail "the output file $cr_stderr cannot be written"
    cr_event opened

    cr_next_step='' cr_next_line=0
    trap 'cr_setup_failed "$?" "$LINENO"' ERR
    trap '{ cr_note_step "$BASH_COMMAND" "$LINENO" "$_"; } 2>/dev/null' DEBUG # The last word restores $_.
    eval $'cr_first_line=$LINENO\n'"$cr_setup"
    trap - ERR DEBUG

    cr_refresh "$cr_stdin" 2>/dev/null || true # Only now, as setup may have had another host make it.
    { [[ -r $cr_stdin ]] && exec <"$cr_stdin"; } || cr_fail "the input file $cr_stdin is missing or cannot be read"
    { eval "$cr_environment"; } 2>/dev/null || cr_fail "environment names a variable that bash does not let anyone set"
    cr_event launched 2>/dev/null || exit 1

    # A lone program takes this shell's place, and so gets signals as it would by itself.
    [[ $(type -t -- "$cr_program") != file ]] || eval "exec $cr_command"
    # Where TERM goes to the whole group, the shell outlasts the program in the foreground, which may want to save its
    # state. Elsewhere the wrapper sees to that. A trap from setup stays.
    if [[ $CERULEAN_SCHEDULER == direct || $CERULEAN_SCHEDULER == gridengine ]] && [[ -z $(trap -p TERM) ]]; then
        trap 'trap - TERM; kill -TERM $$' TERM
    fi
    eval "$cr_command"
    exit
fi
