# shellcheck shell=bash disable=SC2154
# Creating submissions. Each function takes an item's number first, and answers with one line that begins with it.
# They use builtins where they can, as a fork costs as much as a fifth of a submit.

cr_bounded() {
    timeout -k 5 "$cr_timeout" "$@"
}

# cr_begin_attempt TAG tells other clients to leave the submission to this one for a while.
cr_begin_attempt() {
    cr_clock
    cr_note "$1" "attempt $cr_now $((cr_now + cr_timeout + 10)) $HOSTNAME ${BASHPID:-$$}"
}

# cr_attempt ITEM TAG COMMAND runs the scheduler's command and notes the id.
cr_attempt() {
    local folder=$cr_root/jobs/$2 output code native
    output=$(
        cd "$folder" && exec 2>log && umask "$cr_umask" && eval "$3"
        echo " $?"
    )
    code=${output##* } output=${output% *}
    # Only a whole line counts: half an id is another job's.
    if [[ $'\n'$output =~ $cr_accepted ]]; then
        native=${BASH_REMATCH[1]/\[\]/}
        [[ -z $cr_ids_by_host ]] || printf '%s\n' "$2" >"$cr_root/ids/$native@$HOSTNAME"
        if ! cr_settle "$2" "$native" "$HOSTNAME"; then
            cr_owner=$native # The job notes its id when it starts, unless another client has given the submission up.
            cr_has_record "$2" || cr_owner=void
        fi
        echo "$1 id $cr_owner $native"
    else
        cr_note "$2" unsettled
        output="$(<"$folder/log")$output"
        output=${output:0:900}
        echo "$1 failed ${code:-1} ${output//$'\n'/ }"
    fi
}

# cr_write_files FOLDER HEADER JOB TASKS PARENTS GATE. The record comes last, so that it stands for all the others.
cr_write_files() {
    cr_write "$1/job.sh" "$3$cr_job" && cr_write "$1/tasks" "$4" &&
        { [[ -z $5 ]] || cr_write "$1/parents" "$5"; } && { [[ -z $6 ]] || cr_write "$1/gate.sh" "$6"; } &&
        cr_write "$1/record" "cerulean-record 2 $cr_writer $2"$'\n'
}

# cr_submit ITEM TAG COMMAND KEY HEADER JOB TASKS PARENTS GATE. The key is claimed last, so it never leads to half a record.
cr_submit() {
    local folder=$cr_root/jobs/$2 key=$cr_root/keys/$4 answer=taken holder=''
    if ((SECONDS > cr_timeout)); then
        answer=deferred
    elif [[ ! -e $key ]]; then
        if cr_write_files "$folder" "${@:5}" && cr_begin_attempt "$2" && cr_decide "$key" "$2"; then
            read -r holder <"$key"
        else
            answer=unwritable
        fi
    fi
    if [[ $holder == "$2" ]]; then
        cr_attempt "$@"
    else
        cr_unused+=("$folder")
        echo "$1 $answer"
    fi
}

# cr_may_be_running TAG TIME EXPIRY HOST PID is about one attempt. Another host's clock may be far from ours, so an
# attempt from there gets its full time from when this host first noticed it.
cr_may_be_running() {
    local since=$2 noticed=$'\nnoticed ([0-9]+) '"$HOSTNAME $2 $4 "
    cr_clock
    if [[ $4 == "$HOSTNAME" ]]; then
        kill -0 "$5" 2>/dev/null || return
    elif cr_find_log "$1" && [[ $(<"$cr_log") =~ $noticed ]]; then
        since=${BASH_REMATCH[1]}
    else
        since=$cr_now
        cr_note "$1" "noticed $cr_now $HOSTNAME $2 $4"
    fi
    ((cr_now < since + $3 - $2))
}

# Whether some host's last attempt at submission TAG may still be running.
cr_busy() {
    local log word attempt
    cr_list_logs "$cr_root/jobs/$1/record"
    for log in "${cr_logs[@]}"; do
        attempt=()
        while read -ra word; do
            case ${word[*]} in
            'attempt '*' .') attempt=("${word[@]:1}") ;;
            'unsettled .') attempt=() ;;
            esac
        done <"$log"
        ((${#attempt[@]})) && cr_may_be_running "$1" "${attempt[@]}" && return
    done
    return 1
}

# cr_resume ITEM TAG [COMMAND] tries a submission again that has a record and no job.
cr_resume() {
    if ! cr_has_record "$2"; then
        echo "$1 id void"
    elif cr_owner "$2"; then
        echo "$1 id $cr_owner"
    elif cr_busy "$2" || ((SECONDS > cr_timeout)); then
        echo "$1 busy"
    elif [[ $3 ]]; then
        cr_begin_attempt "$2"
        cr_attempt "$@"
    else
        echo "$1 idle"
    fi
}

# cr_propose ITEM TAG ID KEY adopts a job that was found in the queue. With the id "void" it gives the submission up:
# should a job for it still turn up, that job cannot run, so the key may go free.
cr_propose() {
    if cr_settle "$2" "$3" "$HOSTNAME"; then
        [[ $cr_owner != void ]] || cr_discard "$2" "$4"
    elif cr_has_record "$2"; then
        echo "$1 unwritable"
        return
    else
        cr_owner=void
    fi
    echo "$1 id $cr_owner"
}

# A lane runs in a process group of its own, so a hang-up cannot part a submit from the noting of its id.
# It then dies of SIGPIPE at its next answer, and leaves the rest undone.
cr_lane() {
    set -m
    {
        set +m
        trap cr_tidy EXIT
        "$1"
    } </dev/null &
    set +m
}

cr_umask=$(umask)
umask 077
SECONDS=0
