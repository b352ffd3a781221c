# shellcheck shell=bash
# Requests about the folder of one map, which is the first argument of each. Its file names hold no blanks.
export LC_ALL=C
umask 077

_prepare() { mkdir -p "${1%/*}"; }

# _put FOLDER NAME stores its input in one step. If the name is taken, it prints what is there instead.
_put() {
    cd "$1" && draft=$(mktemp draft.XXXXXX) || exit
    trap 'rm -f "$draft"' EXIT
    cat >"$draft" || exit
    ln "$draft" "$2" || cat "$2"
}

# Prints each file of the map's history on a line, after its name.
_history() {
    cd "$1" || exit
    for name in *.round *.jobs finished; do
        [[ ! -e $name ]] || printf '%s %s\n' "$name" "$(<"$name")"
    done
}

# Prints the size and name of each file that is named in the input, if it is there.
_sizes() {
    cd "$1" || exit
    for name in $(cat) /dev/null; do
        [[ ! -e $name ]] || echo "$name"
    done | xargs wc -c
}

# The input has a name, an offset and a size on each line.
_parts() {
    cd "$1" || exit
    while read -r name offset size; do
        tail -c "+$((offset + 1))" "$name" | head -c "$size"
    done
}

_last_words() { tail -c 1000 "$1/$2" 2>/dev/null || true; }

# Leaves only what it takes to hand out the results again.
_finish() {
    cd "$1" && true >finished || exit
    rm -f items function worker.zip
    find . -name '*.log' -exec rm -f {} +
}
