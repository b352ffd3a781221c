# shellcheck shell=bash disable=SC2119,SC2120,SC2154
# Reading from the parents' records whether a job may start. Both the wrapper and the gate ask.

# cr_unmet_parents [queued] prints "STATE TAG ID" for each parent of this job that has not succeeded. STATE is failed;
# stopped, if the parent was signalled or is being cancelled, and may yet run again or finish; or pending.
# With "queued", the parents may still be in the queue. A rerunnable one may then run again however its last run ended,
# so it is pending until it has said that it will not, or a client has noted its ending.
# A parent whose files are transferred has succeeded only if HTCondor's log says so, as its receipt can arrive without
# its outputs.
cr_unmet_parents() (
    queued=${1-}
    cd "$cr_root/jobs" && tags=$(awk '!seen[$1]++ { print $1 }' "$cr_tag/parents") || exit
    for tag in $tags; do cr_reopen "$cr_root/jobs/$tag"; done
    # Each line of `parents` is "TAG TASK ID". The events of each parent are replayed in order, with the notes of
    # clients in between: a note follows as many of the job's own lines as its count of signs says.
    awk -v queued="$queued" '
        function read_notes(tag,    file, number, line, word) {
            rerunnable[tag] = 0
            for (number = 1; (getline line < (file = log_file(tag "/record", number))) > 0; number++) {
                if (line ~ /"rerunnable": true/) rerunnable[tag] = 1
                if (line ~ /"transfers_files": true/) read_event_log(tag)
                while ((getline line < file) > 0) {
                    if (!match(line, /^[0-9]+ [0-9]+ /)) continue
                    split(line, word, " ")
                    notes[tag, word[1], word[2]] = notes[tag, word[1], word[2]] substr(line, RLENGTH + 1) "\n"
                }
                close(file)
            }
        }
        function read_event_log(tag,    file, line, part) {
            transfers_files[tag]
            for (file = tag "/userlog"; (getline line < file) > 0;)
                if (line ~ /^005 / && split(line, part, /[(.]/) && (getline line < file) > 0 && line ~ /value 0\)/)
                    logged_success[tag, (part[2] + 0) "." (part[3] + 0)]
            close(file)
        }
        function log_file(first, number) { return number == 1 ? first : first "." number }
        function take(line,    word) {
            if (line !~ / \.$/) return
            split(line, word, " ")
            if (word[1] == "start") { state = "pending"; final = ended = 0 }
            else if (ended) return
            else if (word[1] == "cancel") cancelled = 1
            else if (word[1] == "last") final = 1
            else if (word[1] == "exit" && word[4] != "-") state = "stopped"
            else if (word[1] == "exit") state = (word[3] == 0) ? "met" : "failed"
            else if (word[1] == "failed") state = "failed"
            else if (word[1] ~ /^(withdrawn|skipped|restarted)$/) { state = "failed"; final = 1 }
            else if (word[1] == "end") {
                state = (word[3] == "SUCCEEDED") ? "met" : "failed"
                final = 1
                # A receipt that comes late overrules these two endings.
                ended = word[3] !~ /^(FAILED|START_FAILURE)$/
            }
        }
        function take_notes(    count, lines, i) {
            count = ((parent, task, signs) in notes) ? split(notes[parent, task, signs], lines, "\n") : 0
            for (i = 1; i <= count; i++) take(lines[i])
        }
        {
            parent = $1; task = $2; id = $3
            if (!(parent in rerunnable)) read_notes(parent)
            state = (parent == "-") ? "failed" : "pending"; cancelled = final = ended = signs = 0
            take_notes()
            for (run = 1; (status = (getline line < (file = log_file(parent "/" task ".events", run)))) >= 0; run++) {
                for (; status > 0; status = (getline line < file))
                    if (line ~ / \.$/) { take(line); signs++; take_notes() }
                close(file)
            }
            if ((parent in transfers_files) && !ended) {
                if ((parent, id) in logged_success) { state = "met"; final = 1 }
                else if (state == "met") state = "pending"
            }
            if (cancelled && state != "met") state = (state == "pending") ? "stopped" : "failed"
            else if (queued && !final && rerunnable[parent]) state = "pending"
            if (state != "met") print state, parent, id
        }' "$cr_tag/parents"
)

# Returns only if all parents have succeeded. Schedulers differ on when they release a child, so the records decide.
# Its caller defines cr_decline.
cr_check_parents() {
    local unmet broken tag parent deadline=$((SECONDS + cr_grace))
    while true; do
        cr_interrupted=
        if ! unmet=$(cr_unmet_parents); then
            # A signal to the job may have ended the reader, which says nothing about the records.
            [[ $cr_interrupted ]] && continue
            cr_decline failed "the records of the job's parents cannot be read"
        fi
        [[ $unmet ]] || return 0
        if [[ $cr_cause ]]; then
            cr_event exit "143 $cr_cause"
            cr_leave 143
        fi
        broken=$(grep -vm1 ^pending <<<"$unmet") && cr_decline skipped "${broken##* }"
        read -r _ tag parent <<<"$unmet"
        cr_has_record "$tag" || cr_decline failed "the record of its parent $parent has been removed"
        # A parent's receipt may take a while to cross NFS, so a pending one gets the grace period.
        ((SECONDS < deadline)) || cr_decline skipped "${unmet##* }"
        sleep 1
    done
}
