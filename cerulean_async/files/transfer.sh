# shellcheck shell=bash disable=SC2154
# The far end of a copy. It follows common.sh.
#
# A stream starts with a line: "tree", before a tar archive, or "file", before the bytes themselves.
# What arrives is put together in a staging folder beside the target, and renamed once it is known to be whole.
unset TAR_OPTIONS BLOCK_SIZE LS_BLOCK_SIZE
set -o pipefail

# Finds what a copy takes: no pipes, sockets or devices, and nothing that another copy is still writing.
_members() {
    find . -name '.cerulean-part-*' -prune -o \( -type f -o -type d -o -type l \) "$@"
}

# Holds a command's complaints back until it ends. find and tar write theirs word by word, and would mix them.
_in_one_piece() {
    { "$@" 2>&1 >&5 5>&- | tail -n 50 >&2 5>&-; } 5>&1
}

_pack() {
    if [[ $OSTYPE == darwin* ]]; then
        _members -print0 | COPYFILE_DISABLE=1 tar -cf - --format gnutar --no-recursion --null -T -
        return
    fi
    # Exit code 1 stands both for a log that grew, which is harmless, and for a file that was padded with zeros.
    local complaints
    {
        complaints=$({ _in_one_piece _members -ignore_readdir_race -print0 |
            _in_one_piece tar -cf - -b 128 --format=gnu --hard-dereference --mode=a-s --numeric-owner --no-recursion --null \
                --warning=no-file-changed --warning=no-file-removed -T - >&3; } 2>&1)
    } 3>&1 || [[ $? == 1 && ! $complaints ]] || { printf '%s\n' "$complaints" >&2 && false; }
}

_unpack() { tar -xpf - -b 128 --no-same-owner -C "$1"; }

# _announce PATH MEASURE prints the first line and sets `kind`. It enters a tree; it opens a file and sets `size`.
_announce() {
    local fields
    if [[ -d $1 ]]; then
        cd "$1" || exit
        kind=tree size=0
        # With -q, each name stays on its line.
        [[ ! $2 ]] || size=$(_members -type f -exec ls -lnq {} + 2>/dev/null | awk '{n += $5} END {printf "%.0f", n}')
        echo "tree $size"
    else
        _open "$1"
        fields=$(_describe) || exit
        echo "file $fields"
        fields=${fields#* * * * * * }
        kind=file size=${fields%% *}
    fi
}

_send() {
    _announce "$@"
    if [[ $kind == tree ]]; then _pack; else ((size == 0)) || head -c "$size"; fi
}

_discard() {
    [[ ! -e $staging ]] || rm -rf "$staging" || { chmod -R u+rwx "$staging" && rm -rf "$staging"; }
} 2>/dev/null

# _stage KIND TARGET NAME sets `target` and makes the folder `staging`, which goes however this request ends.
_stage() {
    _follow "$2"
    target=$path staging=${path%/*}/$3
    if [[ -d $target ]]; then
        [[ $1 == tree ]] || _fail 'Is a directory'
        staging=$target/$3
    elif [[ -e $target ]]; then
        [[ $1 == file ]] || _fail 'File exists'
        [[ -f $target ]] || _fail 'Not a regular file'
    fi
    trap _discard EXIT
    # A lost link kills the whole process group, so a janitor in another waits until nobody holds the pipe.
    exec 9> >(
        exec >/dev/null 2>&1
        trap '' HUP TERM
        set -m
        { cat; _discard; } <&0 &
    )
    printf '%70000s' '' >&9 # More than a pipe holds, so this returns only once the janitor is out of reach.
    mkdir -m 700 "$staging" || exit
}

# _merge FROM TO NAME renames FROM to TO or, if both are folders, its contents. NAME is their place in the tree.
_merge() {
    local child name files=()
    if ! _exists "$2"; then
        # To move a folder is to write its "..". And another copy may get there first.
        if [[ -w $1 ]]; then
            _move "$1" "$2" && return
        else
            chmod u+w "$1" && _move "$1" "$2" && chmod u-w "$2" && return
        fi
        _exists "$2" || exit
    fi
    _is_folder "$2" || _fail 'File exists' "$3"
    [[ -w $1 ]] || chmod u+w "$1"
    for child in "$1"/*; do
        name=${child##*/}
        if _is_folder "$child"; then
            _merge "$child" "$2/$name" "$3$name/"
        elif _is_folder "$2/$name"; then
            _fail 'Is a directory' "$3$name"
        else
            files[${#files[@]}]=$child
        fi
    done
    # shellcheck disable=SC2016
    ((${#files[@]} == 0)) || printf '%s\0' "${files[@]}" | xargs -0 sh -c 'mv -f "$@" "$0"' "$2/" || exit
}

# _receive TARGET NAME. A file's line goes on: SIZE, then MODE and TIME unless it is to be written as by open(2).
_receive() {
    local kind size mode time fields
    IFS=' ' read -r kind size mode time || exit
    _stage "$kind" "$@"
    # A lost link looks like the end of the input, so a tree ends with the entry "whole", and a file has a size.
    if [[ $kind == tree ]]; then
        _unpack "$staging" && [[ -e $staging/whole ]] && _merge "$staging/item" "$target" ''
        return
    fi
    if [[ ! $mode && -e $target ]]; then
        [[ -w $target ]] || _fail 'Permission denied'
        fields=$(_describe "$target") && mode=$(printf %o $((16#${fields%% *} & 8#777))) || exit
    fi
    cat >"$staging/item" && (($(wc -c <"$staging/item") == size)) || exit
    [[ ! $mode ]] || chmod "$mode" "$staging/item" || exit
    [[ ! $time ]] || TZ=UTC0 touch -t "$time" "$staging/item" || exit
    _move "$staging/item" "$target"
}

# Prints the kilobytes staged so far, at ever longer intervals, until its input ends.
_report() {
    local pause=1 began=$SECONDS kilobytes
    # Before bash 4 the exit code does not tell a time-out from the end of the input, but the clock does.
    while read -r -t "$pause" _; ((SECONDS - began >= pause)); do
        kilobytes=$(du -sk "$staging" 2>/dev/null)
        echo "${kilobytes%%[!0-9]*}"
        began=$SECONDS pause=$((pause + (pause < 20)))
    done
}

# _duplicate SOURCE TARGET NAME MEASURE copies within this machine.
_duplicate() {
    local kind=file size
    [[ ! -d $1 ]] || kind=tree
    (_announce "$1" "$4") || exit
    _stage "$kind" "$2" "$3"
    if [[ $kind == tree ]]; then
        { mkdir "$staging/item" && (cd "$1" && _pack) | _unpack "$staging/item"; } | _report || exit
        touch -r "$1" "$staging/item" # BSD tar sets no time on a folder that was there.
        _merge "$staging/item" "$target" ''
    else
        size=$(wc -c <"$1") && cp -p "$1" "$staging/item" | _report || exit
        if (($(wc -c <"$staging/item") < size)); then
            echo 'The source shrank while it was being copied' >&2
            exit 1
        fi
        chmod a-s "$staging/item" && _move "$staging/item" "$target"
    fi
}
