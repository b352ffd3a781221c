# shellcheck shell=bash disable=SC2154,SC2317
# The inner half of job.sh: `job.sh launch TASK` prepares one task and becomes its command.
# It is not a function, because what `setup` declares would then be local.

if [[ ${1-} == launch ]]; then
    cr_task=$2
    set +eu --
    exec >&8 2>&9 8>&- 9>&- # Until here, whatever a login profile printed was discarded.

    cr_fail() {
        cr_event "$cr_tag" "$cr_task" failed "${1//[$'\n\r']/ }"
        exit 1
    }

    # A job that is run again adds to its output, so that the offsets of followers stay true.
    cr_prepare_output() {
        [[ -d ${1%/*}/ ]] || mkdir -p "${1%/*}" || return
        if [[ $cr_rerun ]]; then true >>"$1"; else true >"$1"; fi
    }

    cr_setup_failed() {
        set +x
        local words=
        [[ ! -f $cr_stderr ]] || words=$(command -p tail -c 400 "$cr_stderr")
        cr_fail "setup failed with exit code $1${2:+ at \`${2:0:200}\`}${words:+: $words}"
    }

    cr_rerun=${CERULEAN_RERUN-}
    unset CERULEAN_RERUN CERULEAN_ARRAY_INDEX CERULEAN_SLOTS
    # By these, current_job() tells this job from one that has only inherited its variables.
    export CERULEAN_NATIVE_MARKERS="${SLURM_JOB_ID-}|${PBS_JOBID-}|${SGE_JOB_SPOOL_DIR-}|${_CONDOR_JOB_AD-}"
    eval "$(sed -n "$((cr_task + 1)){s/^[^"$'\t'"]*//p;q;}" "$cr_root/jobs/$cr_tag/tasks")"
    [[ $cr_command ]] || cr_fail "the job's record is damaged: it holds no command"

    cd "$cr_directory" 2>/dev/null || cr_fail "the working directory $cr_directory is missing or cannot be entered"
    for cr_name in SLURM_SUBMIT_DIR PBS_O_WORKDIR SGE_O_WORKDIR; do
        [[ -z ${!cr_name-} ]] || export "$cr_name=$PWD"
    done
    for cr_name in "$cr_stdout" "$cr_stderr"; do
        [[ -z $cr_name ]] || cr_prepare_output "$cr_name" || cr_fail "the output file $cr_name cannot be written"
    done
    [[ -z $cr_stdout ]] || exec >>"$cr_stdout"
    [[ -z $cr_stderr ]] || exec 2>>"$cr_stderr"
    cr_event "$cr_tag" "$cr_task" opened

    # Unlike `set -e`, this leaves alone what fails inside `module`, `conda` and sourced files, which expect to go on.
    trap 'cr_code=$?; ((${#BASH_SOURCE[@]} > 1)) || cr_setup_failed "$cr_code" "${BASH_COMMAND#eval \"\$cr_setup\"}"' ERR
    eval "$cr_setup"
    trap - ERR

    [[ -r $cr_stdin ]] || cr_fail "the input file $cr_stdin is missing or cannot be read"
    exec <"$cr_stdin"
    { eval "$cr_environment"; } 2>/dev/null || cr_fail "environment names a variable that bash does not let anyone set"
    cr_event "$cr_tag" "$cr_task" launched || exit 1

    # A lone program takes this shell's place, and so gets signals as it would by itself.
    [[ $(type -t -- "$cr_program") != file ]] || eval "exec $cr_command"
    # Otherwise the shell outlasts the program in the foreground, which may want to save its state.
    trap 'trap - TERM; kill -TERM $$' TERM
    eval "$cr_command"
    exit
fi
