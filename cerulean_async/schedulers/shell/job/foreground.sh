# shellcheck shell=bash disable=SC2154,SC2317
# Sending a signal to the program in the command's foreground, for `warn_before` and `signal`. It reads Linux's /proc.
#
# A shell that traps the signal gets it, as does any other program. A shell that does not would die of it, so there it
# goes on to the shell's children.

# cr_has_signal PID MASKS NUMBER succeeds if the signal is in one of the process's masks, given as in "Cgt|Blk".
cr_has_signal() {
    local pid=$1 masks=$2 number=$3 status name
    # The file is read in one go. Bash seeks after each line, and Linux then writes it afresh, with the lines shifted.
    status=$(<"/proc/$pid/status")
    for name in ${masks//|/ }; do
        [[ $status =~ Sig$name:.[0-9a-f]*([0-9a-f]{8}) ]] && ((16#${BASH_REMATCH[1]} >> (number - 1) & 1)) && return 0
    done
    return 1
}

# cr_print_code PID prints what a shell runs. That is the task's own code, a script, or the argument of -c.
cr_print_code() {
    local pid=$1 words file
    words=$(tr '\0' '\n' <"/proc/$pid/cmdline")
    if [[ $words == *"/$cr_tag/job.sh"* ]]; then
        cr_load_task
        printf '%s\n' "$cr_setup" "$cr_command"
        return
    fi
    printf '%s\n' "$words"
    # Bash keeps its script open under the first of these numbers, and other shells under the second.
    for file in "/proc/$pid/fd/"{255,10}; do [[ ! -f $file ]] || head -c 1048576 "$file"; done
}

# cr_shell_traps PID succeeds if the shell has a trap for the signal $cr_number.
# A shell may catch INT and TERM for its own ends, and with a trap on EXIT, bash catches every deadly signal, even
# VTALRM. Then only its code can tell. A trap on a variable's signal counts.
cr_shell_traps() {
    local pid=$1 part=$'\'[^\']*\'|"([^"\\]|\\\\.)*"|\\\\.'
    local action="($part|[^ '\"-])($part|[^ '\"])*" signal="(SIG)?($cr_name|$cr_number)([^[:alnum:]]|\$)|\"?[\$]"
    local pattern="trap +(-- +)?$action( +[[:alnum:]]+)* +($signal)"
    cr_has_signal "$pid" Cgt "$cr_number" || return
    [[ $cr_name != INT && $cr_name != TERM ]] && ! cr_has_signal "$pid" Cgt "$(kill -l VTALRM)" && return
    # Comments are left out, and continued lines are joined.
    [[ $(cr_print_code "$pid" | sed -e '/^[[:space:]]*#/d' -e :a -e '/\\$/N; s/\\\n/ /; ta') =~ $pattern ]]
}

# cr_find_receivers PID adds to $cr_receivers the process itself, or else those below it that could get the signal.
cr_find_receivers() {
    local pid=$1 program child
    read -r -d '' program <"/proc/$pid/cmdline" || return
    program=${program##*/}
    case ${program#-} in
    time | timeout | flock) ;;
    sh | bash | dash | ash | ksh | mksh | zsh | csh | tcsh) ! cr_shell_traps "$pid" ;;
    *) false ;;
    esac || { cr_receivers+=" $pid" && return; }
    # shellcheck disable=SC2013
    for child in $(grep -l "^PPid:.$pid\$" /proc/[0-9]*/status); do cr_find_receivers "${child//[^0-9]/}"; done
}

# cr_signal_foreground NAME PID [PATIENT] signals the command. It fails if no program runs at this moment, or with
# PATIENT if none has a handler yet.
# Programs with a handler come first, as the others, such as `tee`, would die. Then those in the foreground do.
cr_signal_foreground() {
    local cr_name=$1 command=$2 patient=${3-} cr_number cr_receivers='' handlers='' front='' front_handlers='' pid
    cr_number=$(kill -l "$cr_name")
    if [[ -e /proc/$$/status ]]; then cr_find_receivers "$command"; else cr_receivers=$command; fi
    for pid in $cr_receivers; do
        # What a script starts in the background ignores INT, which is 2.
        cr_has_signal "$pid" Ign 2 || front+=" $pid"
        cr_has_signal "$pid" 'Cgt|Blk' "$cr_number" || continue
        handlers+=" $pid"
        [[ $front != *" $pid" ]] || front_handlers+=" $pid"
    done
    [[ $handlers || -z $patient ]] || return
    # shellcheck disable=SC2086
    [[ $cr_receivers ]] && kill -s "$cr_name" ${front_handlers:-${handlers:-${front:-$cr_receivers}}}
}
