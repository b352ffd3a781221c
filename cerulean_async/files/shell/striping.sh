# shellcheck shell=bash
# Input that comes over several sessions, and is put back in order for one script. striping.py is the client.
#
# The script's own session carries the first LEAD bytes as they are. Then it has a line "STRIPE SIZE" for each block.
# The block, and a newline after it, come on that stripe: 0 is this session, and 5 to 7 are pipes that others fill.
# The others reach those pipes through /proc, so there is no file to remove.
unset -f dd

# _pass_bytes SIZE passes on so many bytes, and reads no more.
_pass_bytes() { dd bs=65536 count="$1" iflag=count_bytes,fullblock; } 2>/dev/null

# Prints the folder of this process's descriptors and the inodes of its pipes, or fails if this host cannot stripe.
_describe_pipes() {
    local inodes
    _pass_bytes 1 </dev/null && cd -P /proc/self/fd && inodes=$(stat -L -c %i 5 6 7) &&
        echo "$PWD ${inodes//$'\n'/ }"
} 2>/dev/null

# _join_blocks LEAD writes the input in order. Descriptor 3 gets the line of `_describe_pipes`, and then a dot for the
# lead and for each block. If the line is empty, all input must come as it is.
_join_blocks() {
    local lead=$1 stripe size rest
    exec 5< <(:) 6< <(:) 7< <(:)
    _describe_pipes >&3 || { echo >&3 && exec cat 3>&-; }
    _pass_bytes "$lead" && printf . >&3 || exit
    while IFS=' ' read -r -t 99999999 stripe size; do # The time limits only override TMOUT.
        _pass_bytes "$size" <&"$stripe" || exit
        # A block that is cut short ends the request, as a lost link would.
        { read -r -t 99999999 -u "$stripe" rest && [[ ! $rest ]]; } || kill -KILL 0
        printf . >&3
    done
}

# _take_stripes LEAD makes the joined blocks the input of the rest of the script.
_take_stripes() {
    local lead=$1
    exec 3>&1 4<&0
    exec < <(_join_blocks "$lead" <&4 4<&- 2>/dev/null)
    exec 3>&- 4<&-
}

# Reads "INODE PIPE", prints a newline once it has opened that pipe, and passes the rest of its input into it.
_fill_stripe() {
    local inode pipe
    IFS=' ' read -r -t 99999999 inode pipe || exit
    # Where each session has processes of its own, the path may lead to something else.
    [[ -p $pipe && $(stat -L -c %i "$pipe") == "$inode" ]] && exec 5>>"$pipe" && echo && exec cat >&5
}
