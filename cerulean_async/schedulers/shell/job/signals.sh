# shellcheck shell=bash disable=SC2154,SC2317
# Passing signals on, so that the command gets what a native batch script would get, and gets it once.
#
# The command leads a process group of its own, $cr_child. A scheduler may signal the batch script alone, its process
# group, or every process of the job, and a trap cannot see which. So each signal goes through two helpers that catch
# signals too: one in the wrapper's process group, and one outside it. Which of them also got it tells how it was sent.

# Sets $cr_signals to all signals that can be caught, but for CHLD, which also comes from the wrapper's own children.
cr_list_signals() {
    local name
    cr_signals=
    for name in $(compgen -A signal SIG); do
        case $name in
        SIGKILL | SIGSTOP | SIGCHLD | SIGJUNK*) ;;
        *) cr_signals+=" ${name#SIG}" ;;
        esac
    done
}

# cr_is_stop_signal SIGNAL succeeds for those with which any scheduler may end a job.
cr_is_stop_signal() {
    local signal=$1
    [[ $signal == TERM || $signal == INT || $signal == HUP ]]
}

# cr_catch_signals FUNCTION has FUNCTION called with the name of each signal that arrives.
cr_catch_signals() {
    local handler=$1 signal
    for signal in $cr_signals; do
        # shellcheck disable=SC2064
        trap "$handler $signal" "$signal"
    done
}

# cr_remember_signal SIGNAL is the trap of both helpers.
cr_remember_signal() {
    local name=$1
    cr_caught+=" $name "
}

# cr_take_signal SIGNAL succeeds if this helper has caught the signal, and forgets it.
cr_take_signal() {
    local name=$1
    [[ $cr_caught == *" $name "* ]] || return
    cr_caught=${cr_caught//" $name "/}
}

# Reads a helper's next line into $signal and $scope. It fails only at the end of the input, not when a signal comes.
cr_read_signal() {
    until read -r signal scope; do
        (($? > 128)) || return
    done
}

# The helper in the wrapper's group. It turns each line "SIGNAL" into "SIGNAL group" or "SIGNAL script".
cr_watch_group() {
    local signal scope
    cr_caught=
    cr_catch_signals cr_remember_signal
    while cr_read_signal; do
        # A scheduler that signals every process goes through them one by one, so this one's may be yet to come.
        sleep 0.1
        if cr_take_signal "$signal"; then echo "$signal group"; else echo "$signal script"; fi
    done
}

# The helper outside that group, which signals the command. If it has caught the signal too, every process has had it.
# The line "LEFTOVERS" asks for a TERM to the command's group, unless that has had one.
cr_deliver_signals() {
    local signal scope all_had_term=''
    cr_caught=
    cr_catch_signals cr_remember_signal
    while cr_read_signal; do
        if [[ $signal == LEFTOVERS ]]; then
            [[ $all_had_term ]] || kill -s TERM -- "-$cr_child"
        elif cr_take_signal "$signal"; then
            scope=job
        elif [[ $scope == group ]]; then
            kill -s "$signal" -- "-$cr_child"
        else
            kill -s "$signal" "$cr_child"
        fi
        [[ $signal == TERM && $scope != script ]] && all_had_term=1
    done
    # The command must not outlive the wrapper, which a KILL to its process group may have ended.
    while kill -0 $$ && kill -0 -- "-$cr_child"; do sleep 1; done
    kill -s KILL -- "-$cr_child"
}

# Starts both helpers behind descriptor 6. Without job control, an old bash would have them ignore INT and QUIT.
cr_start_relay() {
    set -m
    exec 6> >(
        exec &>/dev/null
        ulimit -c 0
        set -m
        exec 5< <(cr_watch_group)
        cr_deliver_signals <&5 &
    )
    set +m
}

# Lets the helpers exit if the command has left no process. If they outlived the wrapper, Slurm would hold the node for
# another second.
cr_dismiss_relay() {
    kill -0 -- "-$cr_child" 2>/dev/null || exec 6>&-
}

# cr_relay SIGNAL hands a signal to the helpers. It fails if there are none.
cr_relay() {
    cr_tell 6 "$@"
}

# cr_tell DESCRIPTOR LINE writes to a helper's pipe. It fails if nobody reads that.
cr_tell() {
    local descriptor=$1 line=$2 failed=0
    trap '' PIPE
    echo "$line" 2>/dev/null 1>&"$descriptor" || failed=1
    trap 'cr_on_signal PIPE' PIPE
    return "$failed"
}
