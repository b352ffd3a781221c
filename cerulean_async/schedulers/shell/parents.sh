# shellcheck shell=bash disable=SC2154

# cr_unmet_parents [queued] prints "STATE TAG ID" for each parent of this job that has not succeeded. STATE is failed;
# stopped, if the parent was signalled or is being cancelled, and may yet run again or finish; or pending.
# With "queued", the parents may still be in the queue. A rerunnable one may then run again however its last run ended,
# so it is pending until it has said that it will not, or a client has noted its ending.
cr_unmet_parents() (
    cd "$cr_root/jobs" && awk -v queued="${1-}" '
        function rerunnable(tag,    file, header) {
            if (!(tag in flags)) {
                file = tag "/record"
                flags[tag] = (getline header < file) > 0 && header ~ /"rerunnable": true/
                close(file)
            }
            return flags[tag]
        }
        {
            file = $1 "/" $2 ".events"; state = ($1 == "-") ? "failed" : "pending"; cancelled = final = ended = 0
            while ((getline line < file) > 0) {
                if (line !~ / \.$/) continue
                split(line, word, " ")
                if (word[1] == "start") { state = "pending"; final = ended = 0 }
                else if (ended) continue
                else if (word[1] == "cancel") cancelled = 1
                else if (word[1] == "last") final = 1
                else if (word[1] == "exit" && word[4] != "-") state = "stopped"
                else if (word[1] == "exit") state = (word[3] == 0) ? "met" : "failed"
                else if (word[1] == "end") { state = (word[3] == "SUCCEEDED") ? "met" : "failed"; ended = 1 }
                else if (word[1] == "failed") state = "failed"
                else if (word[1] ~ /^(withdrawn|skipped|restarted)$/) { state = "failed"; final = 1 }
            }
            close(file)
            if (cancelled && state != "met") state = (state == "pending") ? "stopped" : "failed"
            else if (queued && !ended && !final && rerunnable($1)) state = "pending"
            if (state != "met") print state, $1, $3
        }' "$cr_tag/parents"
)
