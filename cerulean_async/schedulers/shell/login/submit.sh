# shellcheck shell=bash disable=SC2154
# Creating submissions. The engine calls cr_submit, cr_resume and cr_adopt_or_give_up. Each takes first the ITEM, which
# numbers the call within its request, and answers with one line that begins with that number.
#
# The functions use builtins where they can, as a fork costs as much as a fifth of a submit.
# Around the scheduler's command, even local names begin with cr_. A local variable that has the name of an exported
# one is exported in its place, and the job could inherit it.

# cr_bounded COMMAND... runs a command of the scheduler under the deadline.
cr_bounded() {
    timeout -k 5 "$cr_timeout" "$@"
}

# cr_begin_attempt TAG tells other clients to leave the submission to this one for a while.
cr_begin_attempt() {
    local tag=$1
    cr_clock
    cr_note "$tag" "attempt $cr_now $((cr_now + cr_timeout + 10)) $HOSTNAME ${BASHPID:-$$}"
}

# cr_answer_owner ITEM TAG [ID] answers with $cr_owner, and the id of the job that this call has made.
# A job that cannot see its record waits until it is confirmed as the owner, so no id is given out before that. Only the
# host that has the job in its queue can confirm it.
cr_answer_owner() {
    local cr_item=$1 cr_tag=$2 cr_id=${3-} cr_mark=$cr_root/jobs/$2/unconfirmed cr_host=''
    if [[ $cr_owner != void && -e $cr_mark ]]; then
        read -r _ cr_host 2>/dev/null <"${cr_mark%/*}/owner"
        if [[ $cr_host != "$HOSTNAME" ]] || ! cr_confirm "$cr_tag" "$cr_owner" &>/dev/null; then
            echo "$cr_item unconfirmed"
            return
        fi
        cr_unused+=("$cr_mark")
    fi
    echo "$cr_item id $cr_owner${cr_id:+ $cr_id}"
}

# cr_attempt ITEM TAG COMMAND runs the scheduler's command, and notes the id that it prints.
cr_attempt() {
    local cr_item=$1 cr_tag=$2 cr_command=$3 cr_output cr_code cr_id
    local cr_folder=$cr_root/jobs/$cr_tag
    cr_output=$(
        cd "$cr_folder" && exec 2>log && umask "$cr_umask" && eval "$cr_command"
        echo " $?"
    )
    cr_code=${cr_output##* } cr_output=${cr_output% *}
    # Only a whole line counts: half an id is another job's.
    if [[ $'\n'$cr_output =~ $cr_accepted ]]; then
        cr_id=${BASH_REMATCH[1]/\[\]/}
        [[ -z $cr_ids_by_host ]] || printf '%s\n' "$cr_tag" >"$cr_root/ids/$cr_id@$HOSTNAME"
        if ! cr_claim_owner "$cr_tag" "$cr_id" "$HOSTNAME"; then
            # The job notes its own id when it starts, unless another client has given the submission up.
            cr_owner=$cr_id
            cr_has_record "$cr_tag" || cr_owner=void
        fi
        cr_answer_owner "$cr_item" "$cr_tag" "$cr_id"
    else
        cr_note "$cr_tag" unsettled
        cr_output="$(<"$cr_folder/log")$cr_output"
        cr_output=${cr_output:0:900}
        echo "$cr_item failed ${cr_code:-1} ${cr_output//$'\n'/ }"
    fi
}

# cr_write_job_scripts TAG SETTINGS... writes the job.sh of new submissions, which is SETTINGS and then $cr_job.
# It sets $cr_scripts_failed unless all are whole. One tee adds $cr_job to all, as bash would be slow to check its writes.
cr_write_job_scripts() {
    local cr_scripts=()
    cr_scripts_failed=1
    while (($#)); do
        cr_scripts+=("$cr_root/jobs/$1/job.sh")
        cr_write "$cr_root/jobs/$1/job.sh" "$2" || return
        shift 2
    done
    printf '%s' "$cr_job" | command tee -a "${cr_scripts[@]}" >/dev/null && cr_scripts_failed=''
}

# cr_write_files FOLDER HEADER TASKS PARENTS GATE SCRIPT writes the rest of a new submission. The file `record` comes
# last, so that it shows that all the others are there.
cr_write_files() {
    local cr_folder=$1 cr_header=$2 cr_tasks=$3 cr_parents=${4-} cr_gate=${5-} cr_script=${6-}
    [[ -z $cr_scripts_failed ]] || return
    cr_write "$cr_folder/tasks" "$cr_tasks" || return
    [[ -z $cr_parents ]] || cr_write "$cr_folder/parents" "$cr_parents" || return
    [[ -z $cr_gate ]] || cr_write "$cr_folder/gate.sh" "$cr_gate" || return
    [[ -z $cr_script ]] || cr_write "$cr_folder/script" "$cr_script" || return
    cr_write "$cr_folder/record" "cerulean-record 2 $cr_writer $cr_header"$'\n'
}

# cr_submit ITEM TAG COMMAND KEY FILES... claims the key, and submits only if that succeeds. FILES are for
# cr_write_files, and job.sh must be there. They are written first, so that a key never leads to half a record.
cr_submit() {
    local cr_item=$1 cr_tag=$2 cr_command=$3 cr_key_file=$cr_root/keys/$4 cr_answer=taken cr_holder=''
    local cr_folder=$cr_root/jobs/$cr_tag
    shift 4
    if ((SECONDS > cr_timeout)); then
        cr_answer=deferred
    elif [[ ! -e $cr_key_file ]]; then
        if cr_write_files "$cr_folder" "$@" && cr_begin_attempt "$cr_tag" &&
            cr_write_once "$cr_key_file" "$cr_tag"; then
            read -r cr_holder <"$cr_key_file"
        else
            cr_answer=unwritable
        fi
    fi
    if [[ $cr_holder == "$cr_tag" ]]; then
        cr_attempt "$cr_item" "$cr_tag" "$cr_command"
    else
        cr_unused+=("$cr_folder")
        echo "$cr_item $cr_answer"
    fi
}

# cr_may_be_running TAG BEGAN EXPIRES HOST PID succeeds if that attempt may still be under way. Another host's clock may
# be far from ours, so an attempt from there gets its full time from when this host first noticed it.
cr_may_be_running() {
    local tag=$1 began=$2 expires=$3 host=$4 pid=$5
    local since=$began noticed=$'\nnoticed ([0-9]+) '"$HOSTNAME $began $host "
    cr_clock
    if [[ $host == "$HOSTNAME" ]]; then
        kill -0 "$pid" 2>/dev/null || return
    elif cr_find_log "$tag" && [[ $(<"$cr_log") =~ $noticed ]]; then
        since=${BASH_REMATCH[1]}
    else
        since=$cr_now
        cr_note "$tag" "noticed $cr_now $HOSTNAME $began $host"
    fi
    ((cr_now < since + expires - began))
}

# cr_busy TAG succeeds if some host's last attempt at the submission may still be under way.
cr_busy() {
    local tag=$1 log word attempt
    cr_list_logs "$cr_root/jobs/$tag/record"
    for log in "${cr_logs[@]}"; do
        attempt=()
        while read -ra word; do
            case ${word[*]} in
            'attempt '*' .') attempt=("${word[@]:1}") ;;
            'unsettled .') attempt=() ;;
            esac
        done <"$log"
        ((${#attempt[@]})) && cr_may_be_running "$tag" "${attempt[@]}" && return
    done
    return 1
}

# cr_resume ITEM TAG [COMMAND] tries a submission again that has a record and no job. Without COMMAND it only looks.
cr_resume() {
    local cr_item=$1 cr_tag=$2 cr_command=${3-}
    if ! cr_has_record "$cr_tag"; then
        echo "$cr_item id void"
    elif cr_owner "$cr_tag"; then
        cr_answer_owner "$cr_item" "$cr_tag"
    elif cr_busy "$cr_tag" || ((SECONDS > cr_timeout)); then
        echo "$cr_item busy"
    elif [[ $cr_command ]]; then
        cr_begin_attempt "$cr_tag"
        cr_attempt "$cr_item" "$cr_tag" "$cr_command"
    else
        echo "$cr_item idle"
    fi
}

# cr_adopt_or_give_up ITEM TAG ID KEY adopts a job that was found in the queue. With the id "void" it gives the
# submission up: should a job for it still turn up, that job cannot run, so the key may go free.
cr_adopt_or_give_up() {
    local item=$1 tag=$2 id=$3 key=${4-}
    if cr_claim_owner "$tag" "$id" "$HOSTNAME"; then
        [[ $cr_owner != void ]] || cr_discard "$tag" "$key"
    elif cr_has_record "$tag"; then
        echo "$item unwritable"
        return
    else
        cr_owner=void
    fi
    cr_answer_owner "$item" "$tag"
}

# cr_run_in_background FUNCTION runs a series of calls in a process group of its own. So a hang-up cannot come between
# a submit and the noting of its id. The series then dies of SIGPIPE at its next answer, and does no more.
cr_run_in_background() {
    local cr_calls=$1
    set -m
    {
        set +m
        trap cr_remove_unused EXIT
        "$cr_calls"
    } </dev/null &
    set +m
}

# The record is private, but the scheduler's command gets the user's own umask back.
cr_umask=$(umask)
umask 077
cr_scripts_failed=''
SECONDS=0
