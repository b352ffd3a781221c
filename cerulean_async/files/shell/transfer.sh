# shellcheck shell=bash disable=SC2034,SC2154
# The cluster's end of a copy. It is sent after common.sh and merging.sh.
# The client calls _send, _receive, _duplicate and _announce.
#
# A stream starts with a line: "tree", before a tar archive, or "file", before the bytes themselves.
# A file that changed while it was read is sent once more at the end, so that the client can tell if it only grew.
# What arrives is put together in a staging folder beside the target, and renamed once it is known to be whole.
# If `chosen` is set, a tree is only those of its names that are on standard input.
unset TAR_OPTIONS BLOCK_SIZE LS_BLOCK_SIZE chosen
set -o pipefail

# Finds what a copy takes: no pipes, sockets or devices, and nothing that another copy is still writing.
_find_members() {
    find . -name '.cerulean-part-*' -prune -o \( -type f -o -type d -o -type l \) "$@"
}

# Passes on those of the names on standard input that are still there.
_still_there() {
    # shellcheck disable=SC2016
    xargs -0 sh -c 'for name do if [ -e "$name" ] || [ -h "$name" ]; then printf "%s\0" "$name"; fi; done' sh
}

# Runs a command, and holds its errors back until it ends. find and tar write theirs word by word, and would mix them.
_hold_errors() {
    # shellcheck disable=SC2016
    local hold='/: file changed as we read it$/ || ++n <= 50 { held = held $0 "\n" } END { printf "%s", held }'
    { "$@" 2>&1 >&5 5>&- | awk "$hold" >&2 5>&-; } 5>&1
}

# _archive COMMAND... writes an archive of the names that the command prints. It sets `changed` and `errors`.
_archive() {
    local messages code=0
    {
        messages=$({ _hold_errors "$@" |
            _hold_errors tar -cf - -b 128 --format=gnu --hard-dereference --mode=a-s --numeric-owner --no-recursion \
                --null --warning=no-file-removed -T - >&3; } 2>&1)
    } 3>&1 || code=$?
    _split_tar_messages "$messages"
    # Exit code 1 stands both for a file that changed, which may be harmless, and for one that was padded with zeros.
    [[ $code == 0 || ($code == 1 && ! $errors) ]] || { printf %s "$errors" >&2 && false; }
}

# Splits tar's messages into the names of the files that `changed`, and other `errors`.
_split_tar_messages() {
    local messages=$1 line name IFS=$'\n'
    changed=() errors=
    set -f
    for line in $messages; do
        if [[ $line == *': file changed as we read it' ]]; then
            # tar escapes a name as printf's format does, and its colons too.
            name=${line#*: } && name=${name%: *} && name=${name//\\:/:}
            # shellcheck disable=SC2059
            printf -v name "${name//\%/%%}"
            [[ ! -f $name || -L $name ]] || changed[${#changed[@]}]=$name
        else
            errors=$errors$line$'\n'
        fi
    done
    set +f
}

# Writes the current folder as an archive, and sets `changed`.
_pack() {
    local members=(_still_there)
    if [[ ! $chosen ]]; then
        # tar does not open a file that seems empty, so NFS would not learn that another host has filled it.
        _find_members -type f -size 0 -exec head -c 1 {} + &>/dev/null
        members=(_find_members -ignore_readdir_race -print0)
        [[ $OSTYPE != darwin* ]] || members=(_find_members -print0)
    fi
    if [[ $OSTYPE == darwin* ]]; then
        changed=()
        "${members[@]}" | COPYFILE_DISABLE=1 tar -cf - --format gnutar --no-recursion --null -T -
    else
        _archive "${members[@]}"
    fi
}

# Unpacks the archive on standard input into a folder.
_unpack() {
    local folder=$1 messages cut modes=-p
    # With -p, new folders would lose the set-group-id bit that they inherit.
    [[ ! -g $folder ]] || modes=--no-same-permissions
    # Only GNU tar reads TAR_OPTIONS, and BusyBox's has no -b.
    messages=$(umask 0 && TAR_OPTIONS='-b 128' _hold_errors tar -xf - "$modes" --no-same-owner -C "$folder" 2>&1) &&
        return
    # tar does not say why a write was cut short, so the system is asked by writing more.
    cut=${messages#*: } && cut=$folder/${cut%%: Wrote only *}
    [[ ! -f $cut ]] || { chmod u+w "$cut" && head -c 1048576 /dev/zero | cat >>"$cut"; }
    printf '%s\n' "$messages" >&2
    false
}

# _announce SOURCE [MEASURE] prints the first line of a stream, and sets `kind` and `size`. For a tree, it enters the
# folder, and adds up the sizes only with MEASURE. For a file, it opens that, and also sets `mode` and `version`.
_announce() {
    local source=$1 measure=$2 fields
    if [[ -d $source ]]; then
        cd "$source" || exit
        kind=tree size=0
        # With -q, each name stays on its line.
        [[ ! $measure ]] ||
            size=$(_find_members -type f -exec ls -lnq {} + 2>/dev/null | awk '{n += $5} END {printf "%.0f", n}')
        echo "tree $size"
    else
        _open "$source"
        version=$(_version) && fields=$(_describe) || exit
        echo "file $fields"
        printf -v mode %o $((16#${fields%% *} & 8#777))
        fields=${fields#* * * * * * } # The seventh field is the size.
        kind=file size=${fields%% *}
    fi
}

# _send SOURCE [MEASURE] writes the stream for a file or a tree.
_send() {
    local source=$1 measure=$2
    _announce "$source" "$measure"
    if [[ $kind == tree ]]; then
        _pack || exit
        ((${#changed[@]} == 0)) || _archive printf '%s\0' "${changed[@]}"
    elif ((size > 0)); then
        exec 8<"$source" && head -c "$size" || exit
        [[ $(_version) == "$version" ]] || { echo && head -c "$size" <&8; }
    fi
}

# Removes the staging folder, even if it holds read-only folders.
_discard() {
    [[ ! -e $staging ]] || rm -rf "$staging" || { chmod -R u+rwx "$staging" && rm -rf "$staging"; }
} 2>/dev/null

# _stage KIND TARGET STAGING_NAME sets `target` and makes the folder `staging`.
# That folder is removed however the request ends.
_stage() {
    local kind=$1 destination=$2 staging_name=$3
    _follow "$destination"
    target=$path staging=${path%/*}/$staging_name
    if [[ -d $target ]]; then
        [[ $kind == tree ]] || _fail 'Is a directory'
        [[ ! -w $target ]] || staging=$target/$staging_name
    elif [[ -e $target ]]; then
        [[ $kind == file ]] || _fail 'File exists'
        [[ -f $target ]] || _fail 'Not a regular file'
    fi
    unlocked=()
    trap '_relock; _discard' EXIT
    # A lost link kills the whole process group. So a cleaner in another group waits until nobody holds this pipe.
    exec 9> >(
        exec >/dev/null 2>&1
        trap '' HUP TERM
        set -m
        { cat; _discard; } <&0 &
    )
    printf '%70000s' '' >&9 # This overfills the pipe, so it returns only once the cleaner has its own group.
    mkdir -m 700 "$staging" || exit
}

# _receive TARGET STAGING_NAME reads a stream and puts it at TARGET.
# A file's first line is "file SIZE MODE TIME", or only "file SIZE" if it is to be written as by open(2).
_receive() {
    local destination=$1 staging_name=$2 kind size mode time fields
    IFS=' ' read -r kind size mode time || exit
    _stage "$kind" "$destination" "$staging_name"
    # A lost link looks like the end of the input, so a tree ends with the entry "whole", and a file has a size.
    if [[ $kind == tree ]]; then
        _unpack "$staging" && [[ -e $staging/whole ]] && _put_tree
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
_report_progress() {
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
    local copy=$1 name=$2
    [[ ! -s $copy || $(head -c $(($(wc -c <"$copy"))) | cksum) == "$(cksum <"$copy")" ]] ||
        _fail 'The file was rewritten while it was being copied' "$name"
}

_duplicate_tree() {
    local source=$1 fields name
    # The new folder gets its mode as it is made, as a chmod from outside the group would clear the set-group-id bit.
    fields=$(_describe -L "$source") || exit
    (umask "$(printf %o $((~16#${fields%% *} & 8#77)))" && mkdir "$staging/item") || exit
    (
        exec 6>"$staging/changed" && cd "$source" && _pack || exit
        ((${#changed[@]} == 0)) || printf '%s\0' "${changed[@]#./}" >&6
    ) | _unpack "$staging/item" | _report_progress || exit
    while IFS= read -r -d '' name; do
        [[ ! -f $source/$name ]] || _check_copy "$staging/item/$name" "$name" <"$source/$name"
    done <"$staging/changed"
    (_announce "$staging/item" measure && find . ! -type d -print0) || exit
    touch -r "$source" "$staging/item" # BSD tar sets no time on a folder that was there.
    _put_tree
}

_duplicate_file() {
    local source=$1
    # `cp -p` would keep the owner and the group too.
    cp "$source" "$staging/item" | _report_progress || exit
    if (($(wc -c <"$staging/item") < size)); then
        echo 'The source shrank while it was being copied' >&2
        exit 1
    fi
    [[ $(_version) == "$version" ]] || _check_copy "$staging/item"
    touch -r /dev/stdin "$staging/item" && chmod "$mode" "$staging/item" && _move "$staging/item" "$target"
}

# _duplicate SOURCE TARGET STAGING_NAME copies within this machine. It prints the first line of a stream, and lines
# of progress. For a tree, that first line then comes again with the size of the copy, and the names follow.
_duplicate() {
    local source=$1 destination=$2 staging_name=$3
    if [[ -d $source ]]; then
        (_announce "$source") || exit
        _stage tree "$destination" "$staging_name"
        _duplicate_tree "$source"
    else
        _announce "$source"
        _stage file "$destination" "$staging_name"
        _duplicate_file "$source"
    fi
}
