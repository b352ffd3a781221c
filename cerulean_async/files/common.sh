# shellcheck shell=bash
# What paths.sh and transfer.sh share. Every path holds a slash, so none looks like an option.
# The client reads the errno from the last words of a complaint, which therefore must be in English.
export LC_ALL=C
unset -f chgrp cksum du id readlink rmdir touch wc xargs
shopt -s dotglob nullglob
set -P # Or `cd link/..` would lead elsewhere than every other call does.

# _describe [-L] [PATH] prints the fields of a stat_result, with no path those of standard input.
# _version prints what changes whenever the file on standard input does.
# _move is rename(2): it never moves a thing into a folder.
if [[ $OSTYPE == darwin* ]]; then
    PATH=/usr/bin:/bin:$PATH
    _describe() {
        # This stat would describe a broken link itself.
        [[ $1 != -L || -e $2 || ! -L $2 ]] || _fail 'No such file or directory'
        stat -f '%Xp %i %d %l %u %g %z %Fa %Fm %Fc' "$@"
    }
    _version() { stat -f '%z %Fm %Fc'; }
    _move() {
        ! _is_folder "$2" || rmdir "$2" && mv -fh "$1" "$2"
    }
else
    _describe() {
        (($#)) || set -- -L /dev/stdin
        stat -c '%f %i %d %h %u %g %s %.9X %.9Y %.9Z' "$@"
    }
    _version() { stat -L -c '%s %y %z' /dev/stdin; }
    _move() { mv -fT "$1" "$2"; }
fi

# _fail WORDS [NAME]: the name is that of the culprit within a tree.
_fail() {
    printf '\0%s\0: %s\n' "$2" "$1" >&2
    exit 1
}

_is_folder() { [[ -d $1 && ! -L $1 ]]; }

_exists() { [[ -e $1 || -L $1 ]]; }

# Fails in the system's own words unless the path leads somewhere.
_need() { [[ -e $1 ]] || _describe -L "$1" >/dev/null || exit; }

# Opens a regular file as standard input. A pipe or a device could block for ever.
_open() {
    _need "$1"
    [[ ! -d $1 ]] || _fail 'Is a directory'
    [[ -f $1 ]] || _fail 'Not a regular file'
    exec <"$1" || exit
}

# Sets `path` to where a chain of links ends, whether or not anything is there.
_follow() {
    local link hops=0
    path=$1
    while [[ -L $path ]]; do
        ((hops++ < 40)) || _fail 'Too many levels of symbolic links'
        link=$(readlink -n "$path" && echo .) || exit
        [[ $link == /* ]] || link=${path%/*}/$link
        path=${link%.}
    done
}
