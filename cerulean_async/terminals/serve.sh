# shellcheck shell=bash
# The loop by which a shell serves requests; protocol.py is the client. It must run on bash 3.2.
#
# Request:  "NONCE SIZE LENGTH PIPES\n", a script of LENGTH bytes, a NUL, then SIZE bytes of input ("-": all that
#           follows; "stop": a newline, which comes when the script is to stop, or else after the reply).
#           PIPES is "shared" if the script may write straight to the link, and otherwise "own".
# Reply:    on both streams "NONCE\n" and the output; then "NONCE CODE\n" on stdout and "NONCE\n" on stderr.
# The client then acknowledges with a newline. A script cut short by a disconnect has no NUL, and never runs.

# Passes the request's input on, then watches the link. If that closes before the acknowledgement, it kills the request.
_cerulean_feed() {
    local size=$1
    trap '' TERM
    echo # This tells _cerulean_answer to begin.
    [[ $size == - ]] && exec cat
    if [[ $size == stop ]]; then
        read -r -t 99999999 _ || kill -KILL 0
        # The script may have ended by itself.
        trap '' PIPE
        echo 2>/dev/null
    elif ((size > 0)); then
        head -c "$size" || kill -KILL 0
        # Nothing follows whole input, so anything to read is the end of the link. Half the input must not pass for all.
        read -r -t 0 && kill -KILL 0
    fi
    exec >&-
    # This waits for the acknowledgement. It has a time limit only to override TMOUT.
    read -r -t 99999999 _ || kill -KILL 0
}

# Runs the script. Call it in a subshell.
_cerulean_run() {
    # In bash 4.2, `trap -` alone leaves the signal ignored, for the command and every job that it starts.
    trap : TERM
    trap - TERM
    unset _cerulean_nonce _cerulean_size _cerulean_pipes
    eval "$_cerulean_script"
}

# Runs the script and writes the reply.
_cerulean_answer() {
    # A command's `kill 0` is meant for its own processes, and must not end the reply.
    trap '' TERM
    # Bash can miss or outlive these two, so they may end only one half of the request. This ends both.
    trap 'kill -KILL 0' HUP INT
    # Wait until _cerulean_feed runs. Before that, a signal from the script could end only one of the two, and the
    # other would wait for ever.
    read -r -t 99999999 _
    printf '%s\n' "$_cerulean_nonce"
    printf '%s\n' "$_cerulean_nonce" >&2
    if [[ $_cerulean_pipes == shared ]]; then
        { (_cerulean_run) 2>&4 4>&-; } 2>/dev/null
        _cerulean_code=$?
    else
        # With pipes of its own, nothing that the script leaves in the background can write into a later reply.
        {
            _cerulean_run 2>&1 >&3 3>&- 4>&- | cat >&4 3>&-
            exit "${PIPESTATUS[0]}"
        } 3>&1 2>/dev/null | cat
        _cerulean_code=${PIPESTATUS[0]}
    fi
    # Input that the script has not read must not be taken for the next request.
    [[ $_cerulean_size != [1-9]* ]] || cat >/dev/null
    printf '%s %s\n' "$_cerulean_nonce" "$_cerulean_code"
    printf '%s\n' "$_cerulean_nonce" >&2
}

# Sets _cerulean_nonce, _cerulean_size, _cerulean_pipes and _cerulean_script, or fails if the request is cut short.
# Reading up to the NUL takes a system call for each byte, so a newer bash is told how many there are.
_cerulean_read_request() {
    local length bulk=
    IFS=' ' read -r _cerulean_nonce _cerulean_size length _cerulean_pipes || return
    ((BASH_VERSINFO[0] < 5 || length == 0)) || LC_ALL=C IFS='' read -r -N "$length" bulk || return
    LC_ALL=C IFS='' read -r -d '' _cerulean_script && _cerulean_script=$bulk$_cerulean_script
}

# Serves requests until the input ends.
_cerulean_serve() {
    # Undo what a profile may have set. Job control gives each request a process group of its own.
    set +aefuvxC +o pipefail +o posix -m
    shopt -u dotglob failglob nocaseglob nocasematch nullglob xpg_echo
    unset IFS
    trap - ERR DEBUG EXIT
    trap 'kill -KILL %% 2>/dev/null; exit' HUP TERM
    unalias -a
    # Functions such as a `cd` that lists the folder, or an `rm` that asks, are meant for a person.
    # shellcheck disable=SC2046
    unset -f $(compgen -b) awk cat chmod cp date find grep head ln ls mkdir mv ps rm sed sort stat tail tar
    cd || cd / || exit
    # Commands and jobs run in child shells, which need the profile's functions, such as `module`.
    # shellcheck disable=SC2046
    export -f $(compgen -A function -X '_cerulean_*') >/dev/null 2>&1
    while _cerulean_read_request; do
        _cerulean_feed "$_cerulean_size" | _cerulean_answer 4>&2 &
        wait %% 2>/dev/null || exit
        # What is left of a stream that the command did not read to its end is data, not requests.
        [[ $_cerulean_size != - ]] || exit
    done
    exit
}
