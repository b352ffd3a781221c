# shellcheck shell=bash
# Making this host forget what it has cached about a path. Every look at a shared file system comes after such a call.
#
# NFS remembers that a name was absent, and a file's size, for a minute or more after another host has changed them.
# Opening a folder or a file makes it ask the server again; `stat` and `test` do not.

# cr_reopen PATH refreshes one folder's names, or one file's size. Nothing else is opened, as a pipe could block.
cr_reopen() {
    if [[ -d $1 || -f $1 ]]; then true <"$1"; fi 2>/dev/null
    return 0
}

# cr_refresh PATH [FRESH] refreshes every step of PATH, but for those that it shares with the path FRESH.
# It stops at the first step that is missing. It follows a broken link, whose target may be what is new.
cr_refresh() {
    local step='' rest=$1/ fresh=${2:-/}/ links=0 target
    [[ $rest == /* ]] || rest=$PWD/$rest
    [[ $fresh == /* ]] || fresh=$PWD/$fresh
    while [[ $rest ]]; do
        step+=${rest%%/*} rest=${rest#*/}
        [[ $fresh == "$step"/* ]] || cr_reopen "$step"
        if [[ -e ${step:-/} ]]; then
            step+=/
        elif [[ -L $step ]] && ((links++ < 8)) && target=$(readlink "$step"); then
            [[ $target == /* ]] || target=${step%/*}/$target
            step='' rest=$target/$rest
        else
            return 0
        fi
    done
}
