# shellcheck shell=bash disable=SC2154
# The journal is the file to which each job adds a line as it ends. Waiters watch it between their polls.

# cr_find_journal_end prints the journal's size. It empties one that has grown large.
cr_find_journal_end() {
    local size=0
    [[ ! -f $cr_root/journal ]] || size=$(exec wc -c <"$cr_root/journal")
    cr_print_journal "$((size))" "$((size))"
}

# cr_print_journal SIZE OFFSET prints the journal's SIZE, then its lines from OFFSET on. It empties one that is large.
cr_print_journal() {
    local size=$1 offset=$2 limit=4194304
    echo "$size"
    # A journal that is shorter than the offset has been emptied since, and is read from its start.
    if ((size != offset)); then
        tail -c "+$((size < offset ? 1 : offset + 1))" "$cr_root/journal" | head -c "$limit"
    fi
    ((size < limit)) || true >"$cr_root/journal"
}
