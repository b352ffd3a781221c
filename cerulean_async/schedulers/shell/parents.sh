# shellcheck shell=bash disable=SC2154

# Prints "STATE TAG ID" for each parent of this job that has not succeeded. STATE is failed; stopped, if the parent was
# signalled or is being cancelled, and may yet run again or finish; or pending.
cr_unmet_parents() (
    cd "$cr_root/jobs" && awk '{
        file = $1 "/" $2 ".events"; state = ($1 == "-") ? "failed" : "pending"; cancelled = 0
        while ((getline line < file) > 0) {
            if (line !~ / \.$/) continue
            split(line, word, " ")
            if (word[1] == "start") state = "pending"
            else if (word[1] == "cancel") cancelled = 1
            else if (word[1] == "exit" && word[4] != "-") state = "stopped"
            else if (word[1] == "exit") state = (word[3] == 0) ? "met" : "failed"
            else if (word[1] == "end") { state = (word[3] == "SUCCEEDED") ? "met" : "failed"; break }
            else if (word[1] ~ /^(withdrawn|skipped|failed|restarted)$/) state = "failed"
        }
        close(file)
        if (cancelled && state != "met") state = (state == "pending") ? "stopped" : "failed"
        if (state != "met") print state, $1, $3
    }' "$cr_tag/parents"
)
