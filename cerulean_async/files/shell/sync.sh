# shellcheck shell=bash disable=SC2154
# The cluster's end of a copy that takes only some files. It is sent after common.sh, by sync/remote_side.py.
#
# A listing is a series of records, each of which ends in two slashes and a newline, as no path holds those.
unset -f dd

if [[ $OSTYPE == darwin* ]]; then
    record_format=(-f '%Xp %i %z %Fm %Fc %N//')
else
    record_format=(-c '%f %i %s %.9Y %.9Z %n//')
fi

# Whether the current folder is the home, or one above it such as the root.
_holds_home() (
    local here=$PWD
    [[ ! . -ef / ]] || return 0
    cd ~ || return 1
    until [[ . -ef $here ]]; do
        [[ ! . -ef / ]] && cd .. || return 1
    done
) 2>/dev/null

# Prints the records of all below the folders in `batch`, but enters no folder that passes the tests in `stops`.
# Parents come first and find opens each, so NFS looks every name up anew.
_list_batch() {
    # Opening a file shows whether it can be read, and makes NFS fetch its size and times anew.
    # shellcheck disable=SC2016
    local describe='option=$1 format=$2; shift 2
        for name do
            [ -h "$name" ] || [ ! -f "$name" ] || true <"$name" || printf "unreadable %s//\n" "$name"
        done 2>/dev/null
        exec stat "$option" "$format" "$@"'
    local errors folder code=0
    ((${#batch[@]})) || return 0
    {
        errors=$(find "${batch[@]}" -mindepth 1 -exec sh -c "$describe" sh "${record_format[@]}" {} + \
            -type d \( "${stops[@]}" \) -prune -exec printf 'stopped %s//\n' {} + 2>&1 >&3)
    } 3>&1 || code=$?
    # find passes over a folder that has become a link without a word.
    for folder in "${batch[@]}"; do [[ ! -L $folder ]] || echo 'missed //'; done
    ((code)) || return 0
    # A name that is not there is no error. Anything else is, as is a failure without a word.
    [[ $errors ]] || exit 1
    printf '%s\n' "$errors" | grep -Ev '\./.*: (No such file or directory|Not a directory)$' >&2
    ((PIPESTATUS[1] == 1)) || exit 1
    echo 'missed //'
}

# _survey PATH [-o TEST PATTERN]... describes PATH, and lists the folders below it that are on standard input.
# If PATH is no folder, the parts of files that lie beside it are listed instead.
_survey() {
    local root=$1 stops batch=() length=0 folder name
    shift
    stops=(-name '.cerulean-part-*' "$@")
    if [[ -d $root ]]; then
        cd "$root" || exit
        printf 'real %s//\n' "$PWD"
        ! _holds_home || { echo 'home //' && stops=(-name '*'); }
        stat "${record_format[@]}" . || exit
        ! _has_perl || echo 'perl //'
        while IFS= read -r -d '' folder; do
            # One that seems to be missing is left to find, as a test cannot tell that from a fault of the disk.
            batch+=("$folder")
            # A command may have only so many bytes, and each argument takes nine more than its own.
            (((length += ${#folder} + 9) < 65536)) || { _list_batch; batch=() length=0; }
        done
        _list_batch
        [[ . -ef $PWD ]] || _fail 'No such file or directory'
    else
        _follow "$root"
        name=${path##*/}
        cd "${path%/*}/" || exit
        printf 'real %s//\n' "${PWD%/}/$name"
        if [[ -e ./$name ]]; then
            [[ -r ./$name ]] || echo 'unreadable .//'
            stat "${record_format[0]}" "${record_format[1]%\%*}.//" "./$name" || exit
        fi
        for name in ./.cerulean-part-*-*; do stat "${record_format[@]}" "$name" 2>/dev/null; done
    fi
    echo "now $(date +%s)//"
}

# _remove ROOT removes names below ROOT. Each name on standard input follows a letter: p for a parent, which must
# still be a folder; u for a read-only one to unlock meanwhile; f for a file or a link; d for a folder, deepest first.
_remove() {
    local root=$1 line files=() folders=()
    cd "$root" || exit
    unlocked=()
    trap 'for line in "${unlocked[@]}"; do ! _is_folder "$line" || chmod u-w "$line"; done' EXIT
    while IFS= read -r -d '' line; do
        case $line in
        p*) [[ ! -L ${line:1} ]] || _fail 'Not a directory' "${line:3}" ;;
        u*) [[ ! -O ${line:1} ]] || { chmod u+w "${line:1}" && unlocked[${#unlocked[@]}]=${line:1}; } ;;
        f*) files[${#files[@]}]=${line:1} ;;
        d*) [[ ! -d ${line:1} ]] || folders[${#folders[@]}]=${line:1} ;;
        esac
    done
    ((${#files[@]} == 0)) || printf '%s\0' "${files[@]}" | xargs -0 rm -f || exit
    ((${#folders[@]} == 0)) || printf '%s\0' "${folders[@]}" | xargs -0 rmdir
}

# _set_times ROOT reads "TIME NAME" for folders below ROOT.
_set_times() {
    local root=$1 line
    cd "$root" || exit
    while IFS= read -r -d '' line; do
        ! _is_folder "${line#* }" || TZ=UTC0 touch -c -t "${line%% *}" "${line#* }" || exit
    done
}

# _read_range FILE START END prints those bytes, or fewer if the file has shrunk.
_read_range() {
    local file=$1 start=$2 end=$3
    _open "$file"
    if ((start == 0)); then head -c "$end"; else tail -c "+$((start + 1))" | head -c "$((end - start))"; fi
}

# _checksum FILE SIZE prints the checksum and the length of the file's first SIZE bytes.
_checksum() {
    local file=$1 size=$2
    _open "$file"
    head -c "$size" | cksum
}

# _write_part PART START writes standard input into PART from the offset START, which is in whole megabytes.
# It does not append, as the writer of a link that was cut may still be at work on the same bytes.
_write_part() {
    local part=$1 start=$2 fields
    [[ ! -L $part && (! -e $part || -f $part) ]] || _fail 'Not a regular file'
    [[ ! -e $part || -w $part ]] || chmod u+w "$part" || exit
    ((start == 0)) || _must_exist "$part"
    umask 077
    exec 7<>"$part" || exit
    fields=$(_describe <&7) || exit
    fields=${fields#* * * * * * } # The seventh field is the size.
    ((${fields%% *} >= start)) || _fail 'No such file or directory'
    dd bs=1048576 seek=$((start / 1048576)) conv=notrunc >&7
}

# _extend_part SOURCE PART START END writes those bytes of a file on this machine into PART.
_extend_part() {
    local source=$1 part=$2 start=$3 end=$4
    set -o pipefail
    (set +o pipefail && _read_range "$source" "$start" "$end") | _write_part "$part" "$start"
}

# _finish_part PART OWN TARGET SIZE MODE TIME puts PART in its place, if it is whole.
# It first takes the name OWN, as another copy could begin a new PART between the check and the rename.
_finish_part() {
    local part=$1 own=$2 target=$3 size=$4 mode=$5 time=$6
    ! _is_folder "$target" || _fail 'Is a directory'
    _move "$part" "$own" || exit
    if [[ ! -f $own || -L $own || $(wc -c <"$own") -ne $size ]]; then
        rm -f "$own"
        _fail 'No such file or directory'
    fi
    _set_metadata "$own" "$mode" "$time" && _move "$own" "$target"
}

_set_metadata() {
    local file=$1 mode=$2 time=$3
    chmod "$mode" "$file" && TZ=UTC0 touch -c -t "$time" "$file"
}
