# shellcheck shell=bash disable=SC2154
# The gate holds a submission back where the scheduler has no dependencies or throttle of its own. It needs no client.
# The dialect's `gate` comes before this file, and defines:
#   $cr_tick         the seconds between two looks at the journal
#   cr_queued TAG... which fails only if none of those submissions is in the queue
#   cr_admit         which lets this submission's tasks start, as many at a time as may run
# If its tasks cannot see the record, it also defines cr_decide_for_tasks, which does what their wrapper otherwise would.

# Succeeds if there is nothing left to admit: the record has gone, or every task has started or been withdrawn.
cr_abandoned() {
    cr_has_record "$cr_tag" || return 0
    local events=("$cr_root/jobs/$cr_tag"/*.events)
    [[ -e ${events[0]} || -L ${events[0]} ]] && ((${#events[@]} >= cr_count))
}

# Sleeps until some job has announced its end, or for a time that grows while none does.
cr_pause() {
    local until=$((SECONDS + ${cr_pause_seconds:=1})) journal
    cr_pause_seconds=$((cr_pause_seconds < 16 ? cr_pause_seconds * 2 : 30))
    while sleep "$cr_tick" && ((SECONDS <= until)); do
        cr_reopen "$cr_root"
        journal=$(wc -c 2>/dev/null <"$cr_root/journal")
        [[ $journal == "${cr_journal-}" ]] && continue
        cr_journal=$journal cr_pause_seconds=1
        return
    done
}

# A failed parent opens the gate too: the wrapper then ends the job without running it.
while ! cr_abandoned; do
    cr_unmet=
    [[ $cr_has_parents ]] && cr_unmet=$(cr_unmet_parents queued)
    [[ $'\n'$cr_unmet == *$'\nfailed '* ]] && break
    cr_awaited="$cr_behind$(awk 'NF && !seen[$2]++ { printf " %s", $2 }' <<<"$cr_unmet")"
    # shellcheck disable=SC2086
    if [[ -z $cr_awaited ]] || ! cr_queued $cr_awaited; then break; fi
    cr_pause
done
[[ $(type -t cr_decide_for_tasks) != function ]] || cr_decide_for_tasks
cr_admit
