# shellcheck shell=bash disable=SC2034,SC2154
# The setup of a batch script on Grid Engine. It sets $cr_start to the words that start the script, as the queue would.
# script.py has set $cr_name to the job's name, $cr_shell to that of -S, and $cr_interpreter to the words of the #! line.

cr_config=$'\n'$(cat "$SGE_JOB_SPOOL_DIR/config" 2>/dev/null || true)$'\n'
if [[ $cr_config == *$'\nshell_start_mode=unix_behavior\n'* && ${cr_interpreter-} ]]; then
    cr_start=("${cr_interpreter[@]}")
else
    export SHELL=${cr_shell:-$SHELL}
    cr_start=("$SHELL")
    if [[ ${SHELL##*/} =~ ^(ba|k|c|tc)?sh$ && $cr_config != *$'\nuse_login_shell=0\n'* ]]; then cr_start=(-l "$SHELL"); fi
fi

# The scheduler's own values are those of job.sh, and its name for the job has our tag in it.
export JOB_NAME=$cr_name REQUEST=$cr_name REQNAME=$cr_name JOB_SCRIPT=$cr_root/jobs/$cr_tag/script SGE_STDIN_PATH=$cr_stdin
if [[ $SGE_TASK_ID != undefined ]]; then export CERULEAN_ARRAY_INDEX=$SGE_TASK_ID; fi
