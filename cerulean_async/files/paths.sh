# shellcheck shell=bash disable=SC2154
# The methods of RemotePath that take more than one command. It follows common.sh.

_list() {
    cd "$1" || exit
    [[ -r . ]] || _fail 'Permission denied'
    printf '%s\0' *
}

# _glob PATH STEP...: a step is "**", a name, or "HEAD/TAIL" for any name that starts and ends so.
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

_resolve() {
    _follow "$1"
    if cd -P "${path:-/}" 2>/dev/null; then
        printf %s "${PWD%/}"
    else
        set -- "${path%/}"
        _resolve "${1%/*}"
        printf /%s "${1##*/}"
    fi
}

# _mkdir PATH MODE PARENTS EXIST_OK
_mkdir() {
    [[ ! $3 ]] || _exists "${1%/*}" || mkdir -p "${1%/*}/" || exit
    umask "$(printf %o $((8#$(umask) | 8#777 & ~$2)))"
    mkdir "$1" || [[ $4 && -d $1 ]]
}

# _touch PATH MODE EXIST_OK
_touch() {
    umask "$(printf %o $((8#$(umask) | 8#777 & ~$2)))"
    if [[ $3 ]]; then
        touch "$1"
    else
        ! _exists "$1" || _fail 'File exists'
        set -C
        : >"$1" || { ! _exists "$1" || _fail 'File exists'; false; }
    fi
}

# With fewer than five digits, a folder would keep its set-group-id bit.
_chmod() { _need "$1" && chmod "$(printf %05o "$2")" "$1"; }

_symlink() {
    ! _exists "$1" || _fail 'File exists'
    ln -sn -- "$2" "$1"
}

_readlink() {
    [[ -L $1 ]] || { _need "$1" && _fail 'Invalid argument'; }
    readlink -n "$1"
}

_unlink() {
    ! _is_folder "$1" || _fail 'Is a directory'
    [[ -L $1 ]] || _need "$1"
    rm -f "$1"
}

_rmtree() {
    [[ -L $1 ]] || _need "$1"
    _is_folder "$1" || _fail 'Not a directory'
    [[ ! $1 -ef / && ! $1 -ef ~ ]] || _fail 'Operation not permitted'
    rm -rf "$1"
}

_rename() {
    local from to
    from=$(_describe "$1") && to=$(_describe -L "${2%/*}/") || exit
    # mv would copy instead, and show a half-written file meanwhile.
    from=${from#* * } to=${to#* * }
    [[ ${from%% *} == "${to%% *}" ]] || _fail 'Invalid cross-device link'
    if _is_folder "$1"; then
        _is_folder "$2" || ! _exists "$2" || _fail 'Not a directory'
        [[ ! ${2%/*}/ -ef $1 ]] || _fail 'Invalid argument'
    else
        ! _is_folder "$2" || _fail 'Is a directory'
    fi
    if [[ ! $1 -ef $2 ]]; then
        _move "$1" "$2"
    elif [[ -L $1 && ! ( ${1%/*}/ -ef ${2%/*}/ && ${1##*/} == "${2##*/}" ) ]] || [[ ! -L $1 && -L $2 ]]; then
        # mv takes a link and what it leads to for one file, and refuses.
        rm -f "$2" && _move "$1" "$2"
    fi
}
