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
