# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# Writing to a record of format 1. Its job.sh reads the owner from `record` and cancels from the events file, so clients
# must keep to that, though two hosts that append at the same moment can lose a line.

# Replaces the functions that differ, for the rest of this subshell. Each takes the arguments of the one it replaces.
cr_use_format_1() {
    cr_find_log() {
        local tag=$1
        cr_log=$cr_root/jobs/$tag/record
    }

    cr_owner() {
        local tag=$1 kind rest
        while read -r kind cr_owner rest; do
            [[ $kind == id && $rest == . ]] && return
        done <"$cr_root/jobs/$tag/record"
        cr_owner=
        return 1
    }

    cr_claim_owner() {
        local tag=$1 id=$2
        cr_has_record "$tag" || return
        cr_owner "$tag" && return
        [[ $id == void ]] || cr_point_id "$tag" "$id"
        cr_note "$tag" "id $id" && cr_owner "$tag"
    }

    cr_note_task() {
        local tag=$1 task=$2 kind=$4 details=${5-}
        cr_append "$cr_root/jobs/$tag/$task.events" "$kind $cr_now${details:+ $details}"
    }

    cr_cancel() {
        local tag=$1 how=$2 task
        shift 2
        for task; do
            if cr_create "$cr_root/jobs/$tag/$task.events"; then
                cr_note_task "$tag" "$task" 0 withdrawn
            else
                cr_note_task "$tag" "$task" 0 cancel "$how"
            fi
            cr_announce "$tag" "$task"
        done
        return 0
    }

    cr_withdraw() {
        local tag=$1 task events
        shift
        for task; do
            events=$cr_root/jobs/$tag/$task.events
            if cr_create "$events"; then
                # If the note fails, the file must go. Left empty, it would pass for that of a job that is starting.
                cr_note_task "$tag" "$task" 0 withdrawn || { rm -f "$events"; return 1; }
            elif [[ ! -e $events ]]; then
                echo "no file can be created in it" >&2
                return 1
            fi
            [[ $(<"$events") != *$'\nwithdrawn '* ]] || echo "$tag $task"
        done
    }

    cr_all_forgotten() {
        local tag=$1 count=$2
        (($(find "$cr_root/jobs/$tag" -name '*.events' -exec grep -l '^forgotten ' {} + | wc -l) >= count))
    }
}
