# shellcheck shell=bash disable=SC2154
# Creating submissions. Each function takes an item's number first, and answers with one line that begins with it.
# Only builtins stand between a claim and the scheduler's command: a fork costs as much as a fifth of a submit.

cr_bounded() {
    timeout -k 5 "$cr_timeout" "$@"
}

# cr_attempt ITEM TAG COMMAND runs the scheduler's command and notes the id.
cr_attempt() {
    local folder=$cr_root/jobs/$2 output code native
    cr_clock
    cr_append "$folder/record" "attempt $cr_now $((cr_now + cr_timeout + 10)) $HOSTNAME ${BASHPID:-$$}"
    output=$(
        cd "$folder" && exec 2>log && umask "$cr_umask" && eval "$3"
        echo " $?"
    )
    code=${output##* } output=${output% *}
    # Only a whole line counts: half an id is another job's.
    if [[ $'\n'$output =~ $cr_accepted ]]; then
        native=${BASH_REMATCH[1]/\[\]/}
        [[ -z $cr_ids_by_host ]] || printf '%s\n' "$2" >"$cr_root/ids/$native@$HOSTNAME"
        cr_settle "$2" "$native" || cr_owner=$native # If that fails, the job notes its id when it starts.
        echo "$1 id $cr_owner $native"
    else
        cr_append "$folder/record" unsettled
        output="$(<"$folder/log")$output"
        output=${output:0:900}
        echo "$1 failed ${code:-1} ${output//$'\n'/ }"
    fi
}

# cr_write FILE TEXT
cr_write() {
    [[ -z $2 ]] || printf '%s' "$2" >"$1"
}

# cr_submit ITEM TAG COMMAND KEY HEADER JOB TASKS PARENTS GATE. The key is claimed last, so it never leads to half a record.
cr_submit() {
    local folder=$cr_root/jobs/$2 key=$cr_root/keys/$4 answer=taken
    if ((SECONDS > cr_timeout)); then
        answer=deferred
    elif [[ ! -e $key ]]; then
        answer=unwritable
        if cr_write "$folder/job.sh" "$6$cr_job" && cr_write "$folder/tasks" "$7" && cr_write "$folder/parents" "$8" &&
            cr_write "$folder/gate.sh" "$9" && cr_write "$folder/record" "$5"; then
            if ! cr_create "$key"; then
                [[ -e $key ]] && answer=taken
            elif printf '%s\n' "$2" >>"$key"; then
                cr_attempt "$@"
                return
            else
                rm -f "$key"
            fi
        fi
    fi
    cr_unused+=("$folder")
    echo "$1 $answer"
}

# Whether the last attempt at submission TAG may still be running. Another host's clock may be far from ours, so an
# attempt from there gets its full time from when this host first noticed it.
cr_busy() {
    local record=$cr_root/jobs/$1/record word host='' process length since
    while read -ra word; do
        [[ ${word[*]} == *' .' ]] || continue
        case ${word[0]} in
        attempt)
            host=${word[3]} process=${word[4]} length=$((word[2] - word[1])) since=''
            [[ $host != "$HOSTNAME" ]] || since=${word[1]}
            ;;
        noticed) [[ ${word[2]} != "$HOSTNAME" ]] || since=${since:-${word[1]}} ;;
        unsettled) host='' ;;
        esac
    done <"$record"
    [[ $host ]] || return
    cr_clock
    [[ $since ]] || cr_append "$record" "noticed $cr_now $HOSTNAME"
    ((cr_now < ${since:-$cr_now} + length)) && { [[ $host != "$HOSTNAME" ]] || kill -0 "$process" 2>/dev/null; }
}

# cr_resume ITEM TAG [COMMAND] tries a submission again that has a record and no job.
cr_resume() {
    if [[ ! -s $cr_root/jobs/$2/record ]]; then
        echo "$1 id void"
    elif cr_owner "$2"; then
        echo "$1 id $cr_owner"
    elif cr_busy "$2" || ((SECONDS > cr_timeout)); then
        echo "$1 busy"
    elif [[ $3 ]]; then
        cr_attempt "$@"
    else
        echo "$1 idle"
    fi
}

# cr_propose ITEM TAG ID KEY adopts a job that was found in the queue. With the id "void" it gives the submission up:
# should a job for it still turn up, that job cannot run, so the key may go free.
cr_propose() {
    if [[ ! -e $cr_root/jobs/$2 ]]; then
        cr_owner=void
    elif ! cr_settle "$2" "$3"; then
        echo "$1 unwritable"
        return
    elif [[ $cr_owner == void ]]; then
        cr_discard "$2" "$4"
    fi
    echo "$1 id $cr_owner"
}

# A lane runs in a process group of its own, so a hang-up cannot part a submit from the noting of its id.
# It then dies of SIGPIPE at its next answer, and leaves the rest undone.
cr_lane() {
    set -m
    {
        set +m
        cr_unused=()
        "$1"
        ((${#cr_unused[@]} == 0)) || rm -rf "${cr_unused[@]}"
    } </dev/null &
    set +m
}

cr_umask=$(umask)
umask 077
SECONDS=0
