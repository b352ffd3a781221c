# shellcheck shell=bash disable=SC2034,SC2154
# HTCondor's part of gate.sh, which shell/job/gate.sh explains.
# It runs in the local universe, on the submit host, where it takes no slot.

cr_tick=1
# shellcheck disable=SC1090,SC1091
. "$cr_root/jobs/$cr_tag/gate.env"

# cr_constraint TAG... prints an expression that matches the jobs of those submissions.
cr_constraint() {
    local IFS='|'
    printf 'regexp("/(%s)/(cerulean-)?job.sh$", Cmd)' "$*"
}

# cr_has_unmade_jobs TAG... fails only if those submissions have no factory with jobs yet to make.
# Ask this before listing the jobs themselves, so that a job which is made in between is not missed.
cr_has_unmade_jobs() {
    local listing unfinished='JobMaterializeNextProcId =!= TotalSubmitProcs && !member(JobMaterializePaused ?: 0, {-1, 2, 3})'
    listing=$(condor_q -factory -constraint "$(cr_constraint "$@") && $unfinished" -af ClusterId) || return 0
    [[ $listing ]]
}

cr_queued() {
    local listing
    cr_has_unmade_jobs "$@" && return
    listing=$(condor_q -constraint "$(cr_constraint "$@")" -limit 1 -af ClusterId) || return 0
    [[ $listing ]]
}

# cr_release reads ids, and releases those of the jobs that have our hold alone. HTCondor itself checks that, as the user
# may put a job on hold at any moment.
cr_release() {
    local ids is_ours='HoldReasonCode == 15 && CeruleanHeld =!= true'
    xargs -n 500 | while read -r ids; do
        condor_release -constraint "stringListMember(strcat(ClusterId, \".\", ProcId), \"$ids\") && $is_ours" || exit
    done
}

# Releases the jobs that were submitted on hold (code 15), as many as may run, but for those that the user holds too.
# A job that the user has held since its release (code 1) keeps its place, so that it cannot exceed max_running later.
cr_admit() {
    local listing next more
    while true; do
        more=
        cr_has_unmade_jobs "$cr_tag" && more=yes
        if listing=$(condor_q -constraint "$(cr_constraint "$cr_tag")" -af:j JobStatus HoldReasonCode CeruleanHeld); then
            [[ $more || $listing == *" 5 15"* ]] || return 0
            next=$(sort -t . -k 1,1n -k 2,2n <<<"$listing" | awk -v room="${cr_max_running:-$cr_count}" '
                $2 == 5 && $3 == 15 { if ($4 != "true") held[count++] = $1; next }
                $2 != 4 && ($2 != 5 || $3 == 1) { room-- }
                END { for (i = 0; i < count && i < room; i++) print held[i] }')
            if [[ $next ]] && cr_release <<<"$next" >/dev/null; then
                # A factory makes its next job as soon as one of these starts, so look again soon.
                cr_pause_seconds=1
            fi
        fi
        cr_pause
    done
}

# The gate is submitted first, so that no job is ever held without one. So it waits here until the job has its id.
while ((SECONDS < 600)) && cr_has_record "$cr_tag" && ! cr_owner "$cr_tag"; do sleep 1; done
