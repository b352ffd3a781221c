# shellcheck shell=bash disable=SC2154
# The far end of a copy. It follows common.sh.
#
# A stream starts with a line: "tree", before a tar archive, or "file", before the bytes themselves.
# A file that changed while it was read is sent once more at the end, so that the client can tell if it only grew.
# What arrives is put together in a staging folder beside the target, and renamed once it is known to be whole.
unset TAR_OPTIONS BLOCK_SIZE LS_BLOCK_SIZE
set -o pipefail

# Finds what a copy takes: no pipes, sockets or devices, and nothing that another copy is still writing.
_members() {
    find . -name '.cerulean-part-*' -prune -o \( -type f -o -type d -o -type l \) "$@"
}

# Holds a command's complaints back until it ends. find and tar write theirs word by word, and would mix them.
_in_one_piece() {
    # shellcheck disable=SC2016
    local hold='/: file changed as we read it$/ || ++n <= 50 { said = said $0 "\n" } END { printf "%s", said }'
    { "$@" 2>&1 >&5 5>&- | awk "$hold" >&2 5>&-; } 5>&1
}

# _archive COMMAND... writes an archive of the names that the command prints. It sets `changed` and `complaints`.
_archive() {
    local said code=0
    {
        said=$({ _in_one_piece "$@" |
            _in_one_piece tar -cf - -b 128 --format=gnu --hard-dereference --mode=a-s --numeric-owner --no-recursion \
                --null --warning=no-file-removed -T - >&3; } 2>&1)
    } 3>&1 || code=$?
    _sort_complaints "$said"
    # Exit code 1 stands both for a file that changed, which may be harmless, and for one that was padded with zeros.
    [[ $code == 0 || ($code == 1 && ! $complaints) ]] || { printf %s "$complaints" >&2 && false; }
}

# Splits what tar said into the names of the files that `changed`, and other `complaints`.
_sort_complaints() {
    local line name IFS=$'\n'
    changed=() complaints=
    set -f
    for line in $1; do
        if [[ $line == *': file changed as we read it' ]]; then
            # tar escapes a name as printf's format does, and its colons too.
            name=${line#*: } && name=${name%: *} && name=${name//\\:/:}
            # shellcheck disable=SC2059
            printf -v name "${name//\%/%%}"
            [[ ! -f $name || -L $name ]] || changed[${#changed[@]}]=$name
        else
            complaints=$complaints$line$'\n'
        fi
    done
    set +f
}

# Writes the current folder as an archive, and sets `changed`.
_pack() {
    # tar does not open a file that seems empty, so NFS would not learn that another host has filled it.
    _members -type f -size 0 -exec head -c 1 {} + &>/dev/null
    if [[ $OSTYPE == darwin* ]]; then
        changed=()
        _members -print0 | COPYFILE_DISABLE=1 tar -cf - --format gnutar --no-recursion --null -T -
    else
        _archive _members -ignore_readdir_race -print0
    fi
}

_unpack() {
    local said cut modes=-p
    # With -p, new folders would lose the set-group-id bit that they inherit.
    [[ ! -g $1 ]] || modes=--no-same-permissions
    # Only GNU tar reads TAR_OPTIONS, and BusyBox's has no -b.
    said=$(umask 0 && TAR_OPTIONS='-b 128' _in_one_piece tar -xf - "$modes" --no-same-owner -C "$1" 2>&1) && return
    # tar does not say why a write was cut short, so the system is asked by writing more.
    cut=${said#*: } && cut=$1/${cut%%: Wrote only *}
    [[ ! -f $cut ]] || { chmod u+w "$cut" && head -c 1048576 /dev/zero | cat >>"$cut"; }
    printf '%s\n' "$said" >&2
    false
}

# _announce PATH MEASURE prints the first line and sets `kind`. It enters a tree; it opens a file, and sets `size`,
# `mode` and `version`.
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
        version=$(_version) && fields=$(_describe) || exit
        echo "file $fields"
        printf -v mode %o $((16#${fields%% *} & 8#777))
        fields=${fields#* * * * * * }
        kind=file size=${fields%% *}
    fi
}

_send() {
    _announce "$@"
    if [[ $kind == tree ]]; then
        _pack || exit
        ((${#changed[@]} == 0)) || _archive printf '%s\0' "${changed[@]}"
    elif ((size > 0)); then
        exec 8<"$1" && head -c "$size" || exit
        [[ $(_version) == "$version" ]] || { echo && head -c "$size" <&8; }
    fi
}

_discard() {
    [[ ! -e $staging ]] || rm -rf "$staging" || { chmod -R u+rwx "$staging" && rm -rf "$staging"; }
} 2>/dev/null

_relock() {
    ((${#unlocked[@]} == 0)) || printf '%s\0' "${unlocked[@]}" | xargs -0 chmod u-w
}

# _stage KIND TARGET NAME sets `target` and makes the folder `staging`, which goes however this request ends.
_stage() {
    _follow "$2"
    target=$path staging=${path%/*}/$3
    if [[ -d $target ]]; then
        [[ $1 == tree ]] || _fail 'Is a directory'
        [[ ! -w $target ]] || staging=$target/$3
    elif [[ -e $target ]]; then
        [[ $1 == file ]] || _fail 'File exists'
        [[ -f $target ]] || _fail 'Not a regular file'
    fi
    unlocked=()
    trap '_relock; _discard' EXIT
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

_group_of() { _describe "$1" | awk '{print $6}'; }

# _inherit_group FROM TO gives all in FROM the group and set-group-id bit that it would have got in the folder TO.
_inherit_group() {
    local group bit=g+s
    if [[ -g $2 ]]; then
        group=$(_group_of "$2")
        [[ ! -g $1 || $(_group_of "$1") != "$group" ]] || return
    else
        [[ -g $1 ]] || return
        group=$(id -g) bit=g-s
    fi
    chgrp -hR "$group" "$1" && find "$1" -type d -exec chmod "$bit" {} +
} 2>/dev/null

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
    cr_reopen "$2"
    _inherit_group "$1" "$2"
    if [[ ! -w $1 ]]; then
        chmod u+w "$1"
        # An earlier copy of a read-only folder is read-only too.
        [[ -w $2 || ! -O $2 ]] || { chmod u+w "$2" && unlocked[${#unlocked[@]}]=$2; }
    fi
    for child in "$1"/*; do
        name=${child##*/}
        [[ -w $2 ]] || { _is_folder "$child" && _exists "$2/$name"; } || _fail 'Permission denied' "$3$name"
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

# _check_copy COPY [NAME] fails unless the file on standard input still starts with all the bytes of its copy.
_check_copy() {
    [[ ! -s $1 || $(head -c $(($(wc -c <"$1"))) | cksum) == "$(cksum <"$1")" ]] ||
        _fail 'The file was rewritten while it was being copied' "$2"
}

_duplicate_tree() {
    local fields name
    # It has its mode from the start, as a chmod by somebody outside the group would clear the set-group-id bit.
    fields=$(_describe -L "$1") && (umask "$(printf %o $((~16#${fields%% *} & 8#77)))" && mkdir "$staging/item") || exit
    (
        exec 6>"$staging/changed" && cd "$1" && _pack || exit
        ((${#changed[@]} == 0)) || printf '%s\0' "${changed[@]#./}" >&6
    ) | _unpack "$staging/item" | _report || exit
    while IFS= read -r -d '' name; do
        [[ ! -f $1/$name ]] || _check_copy "$staging/item/$name" "$name" <"$1/$name"
    done <"$staging/changed"
    touch -r "$1" "$staging/item" # BSD tar sets no time on a folder that was there.
    _merge "$staging/item" "$target" ''
}

_duplicate_file() {
    # `cp -p` would keep the owner and the group too.
    cp "$1" "$staging/item" | _report || exit
    if (($(wc -c <"$staging/item") < size)); then
        echo 'The source shrank while it was being copied' >&2
        exit 1
    fi
    [[ $(_version) == "$version" ]] || _check_copy "$staging/item"
    touch -r /dev/stdin "$staging/item" && chmod "$mode" "$staging/item" && _move "$staging/item" "$target"
}

# _duplicate SOURCE TARGET NAME copies within this machine.
_duplicate() {
    if [[ -d $1 ]]; then
        (_announce "$1") || exit
        _stage tree "$2" "$3"
        _duplicate_tree "$1"
    else
        _announce "$1"
        _stage file "$2" "$3"
        _duplicate_file "$1"
    fi
}
