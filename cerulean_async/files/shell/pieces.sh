# shellcheck shell=bash
# An open RemoteFile. It is sent after common.sh. The file is opened anew for each piece, so it holds no shell.
# INODE is the one that the file had at first, or empty if this is the first call.

# Prints the fields of the file on standard input, and fails if another has taken its name.
_check_inode() {
    local inode=$1 fields
    fields=$(_describe) || exit
    [[ ! $inode || ${fields#* } == "$inode "* ]] || _fail 'The file was replaced while it was open'
    echo "$fields"
}

# _read_piece FILE INODE START SIZE prints a line that describes the file, and then at most SIZE bytes.
_read_piece() {
    local file=$1 inode=$2 start=$3 size=$4 errors
    _open "$file"
    _check_inode "$inode"
    ((size > 0)) || return 0
    # tail is cut off once head has enough, so only its words show that it could not read.
    { errors=$({ tail -c "+$((start + 1))" | head -c "$size" >&3; } 2>&1) || exit; } 3>&1
    [[ ! $errors || $errors == *'Broken pipe'* ]] || { printf '%s\n' "$errors" >&2 && false; }
}

# _create FILE MODE opens a file as Python's modes w, a and x do, and describes it.
_create() {
    local file=$1 mode=$2
    [[ $mode != x ]] || ! _exists "$file" || _fail 'File exists'
    [[ ! -d $file ]] || _fail 'Is a directory'
    [[ ! -e $file || -f $file ]] || _fail 'Not a regular file'
    case $mode in
    w) exec 7>"$file" || exit ;;
    a) exec 7>>"$file" || exit ;;
    x)
        set -C
        { _describe <&7; } 7>"$file" || { ! _exists "$file" || _fail 'File exists'; false; }
        return
        ;;
    esac
    _describe <&7
}

# _write_piece FILE INODE appends standard input.
_write_piece() {
    local file=$1 inode=$2
    _must_exist "$file"
    [[ -f $file ]] || _fail 'The file was replaced while it was open'
    exec 7>>"$file" || exit
    _check_inode "$inode" <&7 >/dev/null
    cat >&7
}
