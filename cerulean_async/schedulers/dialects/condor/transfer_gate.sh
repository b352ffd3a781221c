# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# HTCondor's further part of gate.sh, for jobs that cannot see the record. The gate decides in their place whether they
# are the owner, and whether their parents have succeeded.

# cr_remove_where CONDITION removes those of this submission's jobs that meet it.
cr_remove_where() {
    condor_rm -constraint "$(cr_constraint "$cr_tag") && $1" &>/dev/null
}

# cr_decline KIND DETAILS notes for each task why it does not run, removes the jobs, and exits.
cr_decline() {
    local kind=$1 details=$2 task events
    cr_clock
    for ((task = 0; task < cr_count; task++)); do
        events=$cr_root/jobs/$cr_tag/$task.events
        if cr_create "$events"; then cr_append "$events" "$kind $cr_now $details"; fi
    done
    cr_remove_where 'CeruleanMayStart =!= true'
    for ((task = 0; task < cr_count; task++)); do cr_announce "$cr_tag" "$task"; done
    exit
}

# Sets $cr_owner. If the submit has noted none, the job in the queue becomes the owner, as it could elsewhere by itself.
cr_find_owner() {
    local found
    cr_owner "$cr_tag" && return
    until found=$(condor_q -constraint "$(cr_constraint "$cr_tag")" -limit 1 -af ClusterId); do cr_pause; done
    [[ $found ]] && cr_claim_owner "$cr_tag" "$found" "$HOSTNAME"
    cr_remove_unused
    cr_owner "$cr_tag"
}

# Lets the owner's jobs start once they are released, but for those that a client has given an ending or cancelled.
cr_decide_for_tasks() {
    local events task ended='' found
    if ! cr_find_owner || [[ $cr_owner == void ]]; then
        cr_remove_where 'CeruleanMayStart =!= true'
        exit
    fi
    [[ -z $cr_has_parents ]] || cr_check_parents
    for events in "$cr_root/jobs/$cr_tag"/*.events; do
        task=${events##*/}
        [[ ! -e $events ]] || ended+=" ${task%.events}"
    done
    local waiting="CeruleanMayStart =!= true && JobStatus != 3"
    local wanted="ClusterId == $cr_owner && !stringListMember(string(ProcId), \"$ended\")"
    until found=$(condor_q -constraint "$(cr_constraint "$cr_tag") && $waiting" -limit 1 -af ClusterId) && [[ -z $found ]]; do
        [[ -z ${cr_has_tried-} ]] || cr_pause
        cr_has_tried=1
        cr_remove_where "$waiting && !($wanted)"
        condor_qedit -constraint "$(cr_constraint "$cr_tag") && $wanted" CeruleanMayStart true &>/dev/null
    done
}
