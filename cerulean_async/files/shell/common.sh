# shellcheck shell=bash
# The functions that paths.sh and transfer.sh share. Every path holds a slash, so none looks like an option.
# The client reads the errno from the end of an error message, which therefore must be in English.
export LC_ALL=C
unset -f chgrp cksum du id readlink rmdir touch wc xargs
shopt -s dotglob nullglob
set -P # Without this, `cd link/..` would lead to another folder than the system's calls do.

# _describe [-L] [PATH] prints the fields of a stat_result. With no path, it describes standard input.
# _version prints what changes whenever the file on standard input does.
# _move FROM TO acts as rename(2) does: it never moves FROM into the folder TO.
if [[ $OSTYPE == darwin* ]]; then
    PATH=/usr/bin:/bin:$PATH
    _describe() {
        # Even with -L, macOS's stat would describe a broken link itself.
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

# _fail MESSAGE [NAME] ends the script with an error for os_errors.py. NAME is the file at fault within a tree.
_fail() {
    local message=$1 name=$2
    printf '\0%s\0: %s\n' "$name" "$message" >&2
    exit 1
}

_is_folder() { [[ -d $1 && ! -L $1 ]]; }

# Runs Perl without the account's settings for it. It only makes things faster, so a host need not have it.
_perl() (unset PERL5OPT PERLIO PERL_UNICODE && exec perl "$@")
_has_perl() { _perl -e 'require 5.010'; } </dev/null &>/dev/null

_exists() { [[ -e $1 || -L $1 ]]; }

# Fails in the system's own words unless the path leads somewhere.
_must_exist() { [[ -e $1 ]] || _describe -L "$1" >/dev/null || exit; }

# Opens a file as standard input. It must be a regular one, as a pipe or a device could block for ever.
_open() {
    local file=$1
    _must_exist "$file"
    [[ ! -d $file ]] || _fail 'Is a directory'
    [[ -f $file ]] || _fail 'Not a regular file'
    exec <"$file" || exit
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
