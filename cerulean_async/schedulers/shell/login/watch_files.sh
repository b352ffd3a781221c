# shellcheck shell=bash disable=SC2154
# Waiting on the login node until the journal or a job's output grows. engine/file_watcher.py reads the reports.
# This runs for as long as anybody waits, so a look at the journal starts no process.

# cr_watch_files MARK OFFSET SECONDS SLOWNESS FILE... reports the journal's lines from OFFSET on, and the sizes of the
# FILEs whenever one has changed. Each report ends with MARK. It returns after SECONDS, or when a line comes on its input.
# The sizes are looked at every 0.2 to 1 s, times SLOWNESS. The times here are in tenths of a second.
cr_watch_files() {
    local mark=$1 offset=$2 deadline=$((SECONDS + $3)) slowness=$4 files=("${@:5}")
    local now=0 journal_due=0 sizes_due=0 changed_at=0 tick=$((slowness > 1 ? 2 : 1)) reported=- sizes pause is_open=''
    export LC_ALL=C
    while true; do
        if ((now >= journal_due)) || cr_journal_has_grown; then
            cr_report_journal
            # A journal that has been emptied or replaced does not seem to grow, so it is read now and then anyway.
            journal_due=$((now + 100))
        fi
        if ((${#files[@]} && now >= sizes_due)); then
            sizes=$(cr_print_sizes 2>/dev/null)
            if [[ $sizes != "$reported" ]]; then
                printf 'sizes\n%s\n%s\n' "$sizes" "$mark"
                reported=$sizes changed_at=$now
            fi
            pause=$(((now - changed_at) / 8))
            sizes_due=$((now + slowness * (pause < 2 ? 2 : pause > 10 ? 10 : pause)))
        fi
        ((SECONDS < deadline)) && cr_pause_unless_stopped || return 0
    done
}

# Waits a little, and adds that to $now. It fails if the client has asked for a stop.
# Each wake-up costs CPU time, so a request with many files to look at wakes half as often.
cr_pause_unless_stopped() {
    if ((BASH_VERSINFO[0] >= 4)); then
        now=$((now + tick))
        read -r -t "0.$tick" _
        (($? > 128))
    else
        # An old bash takes only whole seconds.
        now=$((now + 10))
        ! read -r -t 1 _
    fi
}

# Succeeds if the journal has appeared, or has more than descriptor 3 has read. Opening it makes NFS ask the server.
cr_journal_has_grown() {
    if [[ $is_open ]]; then
        true <"$cr_root/journal" && read -r -n 1 -u 3 _
    else
        true <"$cr_root" && [[ -f $cr_root/journal && -r $cr_root/journal ]]
    fi 2>/dev/null
}

# Reports what the journal has from $offset on, and leaves descriptor 3 at its end.
cr_report_journal() {
    local size
    cr_reopen "$cr_root"
    is_open=''
    [[ -f $cr_root/journal && -r $cr_root/journal ]] && exec 3<"$cr_root/journal" || return
    # Some versions of wc do not move the descriptor. tail goes first, so that nothing beyond $size is skipped.
    size=$(command tail -c 1 <&3 >/dev/null && exec wc -c <"$cr_root/journal") || return
    is_open=1
    ((size != offset)) || return
    echo journal
    cr_print_journal "$((size))" "$offset"
    printf '\n%s\n' "$mark"
    offset=$((size))
    # If it has just been emptied, descriptor 3 is beyond its end.
    [[ -s $cr_root/journal ]] || is_open=''
}

# Prints "SIZE FILE" for each of $files that is a regular file. wc opens each, which makes NFS ask the server.
# For a missing file the folder is opened instead, and the next look sees what that has brought.
cr_print_sizes() {
    local file regular=()
    for file in "${files[@]}"; do
        if [[ -f $file ]]; then
            regular+=("$file")
            ((${#regular[@]} < 1000)) || { command wc -c "${regular[@]}"; regular=(); }
        else
            true <"${file%/*}/"
        fi
    done
    ((${#regular[@]} == 0)) || exec wc -c "${regular[@]}"
}
