# shellcheck shell=bash disable=SC2154

# cr_read_journal [OFFSET] prints the journal's size, then its lines from OFFSET on. It empties one that has grown large.
cr_read_journal() {
    local size limit=4194304
    if ! { cd "$cr_root" && [[ -f journal ]] && size=$(wc -c <journal); }; then
        echo 0
        return
    fi
    echo $((size))
    if [[ $1 ]] && ((size != $1)); then tail -c "+$((size < $1 ? 1 : $1 + 1))" journal | head -c "$limit"; fi
    ((size < limit)) || true >journal
}
