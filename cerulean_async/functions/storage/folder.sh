# shellcheck shell=bash
# The requests of folder.py. Each takes the map's folder as its first argument. File names in it hold no blanks.
# Only regular files are opened, as a pipe could block for ever, and every read has a limit.
export LC_ALL=C
umask 077

_MAX_STORED=16777216

# Makes a folder with the given name beside the map's. The modes are set, as a default ACL overrides the umask.
_create() {
    local maps=${1%/*} name=$2
    local state_directory=${maps%/*}/
    # shellcheck disable=SC2174
    mkdir -p -m 700 "$state_directory" "$maps" "$maps/$name" && chmod 700 "$maps"
}

# Prints a file that the client has stored. Anything else in its place reads as damaged.
_print_stored() {
    local file=$1
    if [[ -f $file ]]; then head -c "$_MAX_STORED" "$file"; else printf damaged; fi
}

# Prints the manifest, or nothing if there is none. It enters each folder on the way, as one that cannot be searched
# would otherwise look as if it had no manifest.
_read_manifest() {
    local folder=$1 level
    for level in "${folder%/*/*}/" "${folder%/*}" "$folder"; do
        [[ -e $level ]] || return 0
        cd "$level" || exit
    done
    [[ ! -e manifest ]] || { _print_stored manifest && echo; }
}

# Stores its input under the given name, in one step. If the name is taken, it prints what is there instead.
_add_to_history() {
    local folder=$1 name=$2
    cd "$folder" && draft=$(mktemp draft.XXXXXX) || exit
    trap 'rm -f "$draft"' EXIT
    cat >"$draft" || exit
    ln "$draft" "$name" || { [[ -e $name ]] && _print_stored "$name"; }
}

# Prints each file of the map's history on a line, after its name.
_read_history() {
    local folder=$1 name
    cd "$folder" || exit
    for name in *.round *.jobs finished; do
        [[ -e $name ]] || continue
        printf '%s ' "$name"
        _print_stored "$name" || exit
        echo
    done
}

# Adds a line to each result file that is named in the input. A job whose result file has content does not start a worker.
_block_chunks() {
    local folder=$1 name
    cd "$folder" || exit
    while read -r name; do
        [[ -e $name && ! -f $name ]] || echo >>"$name" || exit
    done
}

# Prints a line for each file that is named in the input and exists: that of `ls -ln`, or else "unreadable NAME".
_file_sizes() {
    local folder=$1 names listing
    cd "$folder" && names=$(cat) || exit
    unset BLOCK_SIZE CLICOLOR_FORCE LS_BLOCK_SIZE QUOTING_STYLE TIME_STYLE
    # A file that vanishes before ls comes to it fails the first listing, and is absent from the second.
    listing=$(_list "$names") || listing=$(_list "$names") || exit
    # If the folder has become unsearchable meanwhile, its files only seemed to be absent.
    [[ -x $folder ]] && echo "$listing"
}

_list() {
    local names=$1 name readable=
    for name in $names; do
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

# Prints parts of files. Each line of input has a name, an offset and a size. A part that cannot be read comes out short.
_read_parts() {
    local folder=$1 name offset size
    cd "$folder" || exit
    while read -r name offset size; do
        [[ ! -f $name ]] || tail -c "+$((offset + 1))" "$name" | head -c "$size"
    done
    true
}

_end_of_log() {
    local folder=$1 name=$2
    [[ -f $folder/$name ]] && tail -c 1000 "$folder/$name"
}

# These two tell `prune` that a map without a key is still running, and that it is over.
_touch() { touch -c "$1"; }
_mark_ended() { true >"$1/ended"; }

# Marks a keyed map as finished, and leaves only what it takes to hand out the results again.
_keep_only_results() {
    local folder=$1
    cd "$folder" && true >finished || exit
    rm -f items function worker.zip
    find . -name '*.log' -exec rm -f {} +
}
