# shellcheck shell=bash disable=SC2154
# The journal is the file to which each job adds a line as it ends. Waiters read it between their polls.

# cr_read_journal [OFFSET] prints the journal's size, then its lines from OFFSET on. It empties one that has grown large.
cr_read_journal() {
    local offset=${1-} size limit=4194304
    if ! { cd "$cr_root" && [[ -f journal ]] && size=$(exec wc -c <journal); }; then
        echo 0
        return
    fi
    echo $((size))
    # A journal that is shorter than the offset has been emptied since, and is read from its start.
    if [[ $offset ]] && ((size != offset)); then
        tail -c "+$((size < offset ? 1 : offset + 1))" journal | head -c "$limit"
    fi
    ((size < limit)) || true >journal
}
