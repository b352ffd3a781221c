# shellcheck shell=bash disable=SC2154
# The methods of RemotePath that take more than one command. It is sent after common.sh.

# Prints the names in a folder, each with a NUL after it.
_list() {
    local folder=$1
    cd "$folder" || exit
    [[ -r . ]] || _fail 'Permission denied'
    printf '%s\0' *
}

# _glob PATH STEP... prints what the steps lead to from PATH.
# A step is "**", a name, or "HEAD/TAIL" for any name that starts and ends so.
_glob() {
    local base=$1 step=$2 child
    if (($# == 1)); then
        ! _exists "$base" || printf '%s\0' "$base"
        return 0
    fi
    shift 2
    case $step in
    '**')
        [[ -d $base ]] || return 0
        _glob "$base" "$@"
        for child in "$base"/*; do
            if _is_folder "$child"; then
                _glob "$child" '**' "$@"
            elif (($# == 0)); then
                _glob "$child"
            fi
        done
        ;;
    */*) for child in "$base/${step%/*}"*"${step#*/}"; do _glob "$child" "$@"; done ;;
    *)
        cr_reopen "$base"
        _glob "$base/$step" "$@"
        ;;
    esac
}

# Prints a path with all links resolved, even if its last parts do not exist. For the root it prints nothing.
_resolve() {
    local unresolved
    _follow "$1"
    if cd -P "${path:-/}" 2>/dev/null; then
        printf %s "${PWD%/}"
    else
        unresolved=${path%/}
        _resolve "${unresolved%/*}"
        printf /%s "${unresolved##*/}"
    fi
}

# Narrows the umask, so that what is made next has at most this mode, which is in decimal.
_limit_mode() { umask "$(printf %o $((8#$(umask) | 8#777 & ~$1)))"; }

_mkdir() {
    local folder=$1 mode=$2 parents=$3 exist_ok=$4
    [[ ! $parents ]] || _exists "${folder%/*}" || mkdir -p "${folder%/*}/" || exit
    _limit_mode "$mode"
    mkdir "$folder" || [[ $exist_ok && -d $folder ]]
}

_touch() {
    local file=$1 mode=$2 exist_ok=$3
    _limit_mode "$mode"
    if [[ $exist_ok ]]; then
        touch "$file"
    else
        ! _exists "$file" || _fail 'File exists'
        set -C
        : >"$file" || { ! _exists "$file" || _fail 'File exists'; false; }
    fi
}

_chmod() {
    local file=$1 mode=$2
    # With fewer than five digits, a folder would keep its set-group-id bit.
    _must_exist "$file" && chmod "$(printf %05o "$mode")" "$file"
}

_symlink() {
    local link=$1 text=$2
    ! _exists "$link" || _fail 'File exists'
    ln -sn -- "$text" "$link"
}

_readlink() {
    local link=$1
    [[ -L $link ]] || { _must_exist "$link" && _fail 'Invalid argument'; }
    readlink -n "$link"
}

_unlink() {
    local file=$1
    ! _is_folder "$file" || _fail 'Is a directory'
    [[ -L $file ]] || _must_exist "$file"
    rm -f "$file"
}

_rmtree() {
    local folder=$1
    [[ -L $folder ]] || _must_exist "$folder"
    _is_folder "$folder" || _fail 'Not a directory'
    [[ ! $folder -ef / && ! $folder -ef ~ ]] || _fail 'Operation not permitted'
    rm -rf "$folder"
}

_rename() {
    local from=$1 to=$2 from_fields to_fields
    from_fields=$(_describe "$from") && to_fields=$(_describe -L "${to%/*}/") || exit
    # The third field is the device. Between two devices mv would copy, and show a half-written file meanwhile.
    from_fields=${from_fields#* * } to_fields=${to_fields#* * }
    [[ ${from_fields%% *} == "${to_fields%% *}" ]] || _fail 'Invalid cross-device link'
    if _is_folder "$from"; then
        _is_folder "$to" || ! _exists "$to" || _fail 'Not a directory'
        [[ ! ${to%/*}/ -ef $from ]] || _fail 'Invalid argument'
    else
        ! _is_folder "$to" || _fail 'Is a directory'
    fi
    if [[ ! $from -ef $to ]]; then
        _move "$from" "$to"
    elif [[ ${from%/*}/ -ef ${to%/*}/ && ${from##*/} == "${to##*/}" ]]; then
        return 0 # Both paths lead to the same name in the same folder.
    elif [[ -L $from || -L $to ]]; then
        # mv takes a link and what it leads to for the same file, and would refuse.
        rm -f "$to" && _move "$from" "$to"
    fi
}

# _list_levels TOP lists the folders below TOP that are on standard input, and those below them, breadth first, until
# it has done a round trip's worth. For each it prints its name, its error or nothing, all names in it, an empty one,
# the folders with a "d" before them or, for a link, an "l", and another empty one. A NUL ends each.
_list_levels() {
    local top=$1 queue=() next=0 budget=20000 folder names child error
    cd "$top" || exit
    while IFS= read -r -d '' folder; do queue[${#queue[@]}]=$folder; done
    while ((next < ${#queue[@]} && budget > 0)); do
        folder=${queue[next]} next=$((next + 1))
        if [[ -d $folder && -x $folder ]] && { true <"$folder"; } 2>/dev/null; then
            names=("$folder"/*)
            printf '%s\0' "$folder" '' "${names[@]}" ''
            for child in "$folder"/*/; do
                child=${child%/}
                if [[ -L $child ]]; then
                    printf 'l%s\0' "$child"
                else
                    printf 'd%s\0' "$child"
                    queue[${#queue[@]}]=$child
                fi
            done
            printf '\0'
            budget=$((budget - ${#names[@]}))
        else
            error=$({ cd "$folder" && true <.; } 2>&1)
            printf '%s\0' "$folder" "${error:-: No such file or directory}" '' ''
        fi
        budget=$((budget - 10))
    done
}
