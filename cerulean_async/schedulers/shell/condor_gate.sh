# shellcheck shell=bash disable=SC2034,SC2154
# This runs in the local universe, on the submit host, where it takes no slot.

cr_tick=1

cr_constraint() {
    local IFS='|'
    printf 'regexp("/(%s)/job.sh$", Cmd)' "$*"
}

cr_queued() {
    local listing
    listing=$(condor_q -constraint "$(cr_constraint "$@")" -limit 1 -af ClusterId) || return 0
    [[ $listing ]]
}

# Releases the jobs that were submitted on hold (code 15), as many as may run.
cr_admit() {
    local listing next
    while true; do
        if listing=$(condor_q -constraint "$(cr_constraint "$cr_tag")" -af:j JobStatus HoldReasonCode); then
            [[ $listing == *" 5 15"* ]] || return 0
            next=$(sort -t . -k 1,1n -k 2,2n <<<"$listing" | awk -v room="${cr_max_running:-$cr_count}" '
                $2 == 5 && $3 == 15 { held[count++] = $1; next }
                $2 != 4 && $2 != 5 { room-- }
                END { for (i = 0; i < count && i < room; i++) print held[i] }')
            [[ $next ]] && xargs condor_release <<<"$next" >/dev/null && [[ -z $cr_max_running ]] && return
        fi
        cr_pause
    done
}

# The gate is submitted first, so that no job is ever held without one.
while ((SECONDS < 600)) && [[ -s $cr_root/jobs/$cr_tag/record ]] && ! cr_owner "$cr_tag"; do sleep 1; done
