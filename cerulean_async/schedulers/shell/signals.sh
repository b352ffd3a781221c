# shellcheck shell=bash disable=SC2154
# Passing signals on, so that the command gets what a native batch script would get, and gets it once.
#
# A scheduler may signal the batch script alone, its process group, or every process of the job. The wrapper cannot see
# which it was, so two watchers that catch signals too tell it apart: one in the wrapper's process group, and one outside.
# Each signal goes from the wrapper through both, as a line "SIGNAL HITS", and each watcher that also got it adds a "+".

# cr_catch_signals FUNCTION has FUNCTION called with the name of each signal that arrives.
cr_catch_signals() {
    local signal
    for signal in $cr_signals; do
        # shellcheck disable=SC2064
        trap "$1 $signal" "$signal"
    done
}

# Sets $cr_signals to all that can be caught, but for CHLD, which also comes from the wrapper's own children.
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
