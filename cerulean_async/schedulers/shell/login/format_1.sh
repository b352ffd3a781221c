# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# Writing to a record of format 1. Its job.sh reads the owner from `record` and cancels from the events file, so clients
# must keep to that, though two hosts that append at the same moment can lose a line.

# Replaces the functions that differ, for the rest of this subshell.
cr_use_format_1() {
    cr_find_log() {
        cr_log=$cr_root/jobs/$1/record
    }

    cr_owner() {
        local kind rest
        while read -r kind cr_owner rest; do
            [[ $kind == id && $rest == . ]] && return
        done <"$cr_root/jobs/$1/record"
        cr_owner=
        return 1
    }

    cr_settle() {
        cr_has_record "$1" || return
        cr_owner "$1" && return
        [[ $2 == void ]] || cr_point_id "$1" "$2"
        cr_note "$1" "id $2" && cr_owner "$1"
    }

    cr_note_task() {
        cr_append "$cr_root/jobs/$1/$2.events" "$4 $cr_now${5:+ $5}"
    }

    cr_cancel() {
        local task
        for task in "${@:3}"; do
            if cr_create "$cr_root/jobs/$1/$task.events"; then
                cr_note_task "$1" "$task" 0 withdrawn
            else
                cr_note_task "$1" "$task" 0 cancel "$2"
            fi
            cr_announce "$1" "$task"
        done
        return 0
    }

    cr_withdraw() {
        local task events
        for task in "${@:2}"; do
            events=$cr_root/jobs/$1/$task.events
            if cr_create "$events"; then
                # An empty file could be that of a job that is starting, so no repeat could complete it.
                cr_note_task "$1" "$task" 0 withdrawn || { rm -f "$events"; return 1; }
            elif [[ ! -e $events ]]; then
                echo "no file can be created in it" >&2
                return 1
            fi
            [[ $(<"$events") != *$'\nwithdrawn '* ]] || echo "$1 $task"
        done
    }

    cr_list_forgotten() {
        find "$cr_root/jobs/$1" -name '*.events' -exec grep -l '^forgotten ' {} +
    }
}
