# shellcheck shell=bash
# Requests about the folder of one map, which is the first argument of each. Its file names hold no blanks.
# Only regular files are opened, as a pipe could block for ever, and no read is without a limit.
export LC_ALL=C
umask 077

_MAX_STORED=16777216

# _create FOLDER NAME makes the folder NAME beside FOLDER. The modes are set, as a default ACL overrides the umask.
_create() {
    local maps=${1%/*}
    # shellcheck disable=SC2174
    mkdir -p -m 700 "${maps%/*}/" "$maps" "$maps/$2" && chmod 700 "$maps"
}

# Prints a file that the client has stored. Anything else in its place reads as damaged.
_stored() {
    if [[ -f $1 ]]; then head -c "$_MAX_STORED" "$1"; else printf damaged; fi
}

# Prints nothing if there is no manifest. A folder that cannot be searched is an error, and no proof of that.
_manifest() {
    local folder
    for folder in "${1%/*/*}/" "${1%/*}" "$1"; do
        [[ -e $folder ]] || return 0
        cd "$folder" || exit
    done
    [[ ! -e manifest ]] || { _stored manifest && echo; }
}

# _put FOLDER NAME stores its input in one step. If the name is taken, it prints what is there instead.
_put() {
    cd "$1" && draft=$(mktemp draft.XXXXXX) || exit
    trap 'rm -f "$draft"' EXIT
    cat >"$draft" || exit
    ln "$draft" "$2" || { [[ -e $2 ]] && _stored "$2"; }
}

# Prints each file of the map's history on a line, after its name.
_history() {
    cd "$1" || exit
    for name in *.round *.jobs finished; do
        [[ -e $name ]] || continue
        printf '%s ' "$name"
        _stored "$name" || exit
        echo
    done
}

# Prints the line of `ls -ln` for each file that is named in the input, if it is there, or else "unreadable NAME".
_sizes() {
    local names listing
    cd "$1" && names=$(cat) || exit
    unset BLOCK_SIZE CLICOLOR_FORCE LS_BLOCK_SIZE QUOTING_STYLE TIME_STYLE
    # A file that vanishes before ls comes to it fails the first listing, and is absent from the second.
    listing=$(_list "$names") || listing=$(_list "$names") || exit
    [[ -x $1 ]] && echo "$listing"
}

_list() {
    local name readable=
    for name in $1; do
        # Opening a file makes NFS fetch its size afresh.
        if [[ -f $name ]] && true 2>/dev/null <"$name"; then
            readable+=" $name"
        elif [[ -e $name ]]; then
            echo "unreadable $name"
        fi
    done
    # shellcheck disable=SC2086
    [[ ! $readable ]] || command ls -lnLd $readable
}

# The input has a name, an offset and a size on each line. A part that cannot be read comes out short.
_parts() {
    cd "$1" || exit
    while read -r name offset size; do
        [[ ! -f $name ]] || tail -c "+$((offset + 1))" "$name" | head -c "$size"
    done
    true
}

_last_words() { [[ -f $1/$2 ]] && tail -c 1000 "$1/$2"; }

# These two tell `prune` that a map without a key is still running, and that it is over.
_touch() { touch -c "$1"; }
_mark_ended() { true >"$1/ended"; }

# Leaves only what it takes to hand out the results again.
_finish() {
    cd "$1" && true >finished || exit
    rm -f items function worker.zip
    find . -name '*.log' -exec rm -f {} +
}
