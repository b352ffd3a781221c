# shellcheck shell=bash
# Input that comes over several sessions, and is put back in order for one script. It is sent after common.sh, by
# striping.py.
#
# The script's own session carries the first LEAD bytes as they are. Then it has "STRIPE SIZE\n" for each block, with
# one digit and nine. The block itself comes on that stripe: 0 is this session, and 1 to 3 are pipes that others fill.
# Those reach the pipes through /proc, so there is no file to remove.

# _join_blocks LEAD writes the input in order. Descriptor 3 gets a line with "INODE PATH" for each pipe, and then a dot
# for the lead and for each block. If the line is empty, all input must come as it is.
_join_blocks() {
    local lead=$1
    { [[ -d /proc/self/fd ]] && _has_perl; } || { echo >&3 && exec cat 3>&-; }
    # shellcheck disable=SC2016
    _perl -e 'my ($lead) = @ARGV;
        open my $reply, ">&=3" or exit 1;
        my @stripes = (\*STDIN, map { pipe my $reading, my $writing or exit 1; $reading } 1 .. 3);
        my $folder = "/proc/" . readlink("/proc/self") . "/fd";
        syswrite $reply, join(",", map { (stat $_)[1] . " $folder/" . fileno $_ } @stripes[1 .. 3]) . "\n";

        # 1031 is F_SETPIPE_SZ. With larger pipes, the processes take turns less often.
        fcntl $_, 1031, 262144 for @stripes, \*STDOUT;

        # Passes on so many bytes. It fails if their stripe ends first.
        sub pass {
            my ($stripe, $size) = @_;
            while ($size) {
                my $count = sysread $stripe, my $data, $size < 262144 ? $size : 262144 or return 0;
                $size -= $count;
                substr $data, 0, syswrite(STDOUT, $data) || exit(1), "" while length $data;
            }
            syswrite $reply, ".";
        }

        pass(\*STDIN, $lead) or exit;
        for (;;) {
            my $line = "";
            sysread STDIN, $line, 12 - length $line, length $line or exit while length $line < 12;
            my ($number, $size) = split " ", $line;
            # A block that is cut short ends the request, as a lost link would.
            pass($stripes[$number], $size + 0) or kill "KILL", 0;
        }' "$lead"
}

# _take_stripes LEAD makes the joined blocks the input of the rest of the script.
_take_stripes() {
    local lead=$1
    exec 3>&1 4<&0
    exec < <(_join_blocks "$lead" <&4 4<&- 2>/dev/null)
    exec 3>&- 4<&-
}

# Reads "INODE PATH", prints a newline once it has opened that pipe, and passes the rest of its input into it.
_fill_stripe() {
    local inode pipe
    IFS=' ' read -r -t 99999999 inode pipe || exit # The time limit only overrides TMOUT.
    # Where each session has processes of its own, the path may lead to something else.
    [[ -p $pipe && $(stat -L -c %i "$pipe") == "$inode" ]] && exec 5>>"$pipe" && echo && exec cat >&5
}
