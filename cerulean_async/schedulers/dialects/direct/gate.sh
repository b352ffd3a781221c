# shellcheck shell=bash disable=SC2034,SC2154
# A Direct job's part of gate.sh, which shell/job/gate.sh explains. It starts the tasks itself.

cr_tick=0.2

cr_queued() {
    local processes tag
    processes=$(ps -ww -U "$UID" -o args=) || return 0
    for tag; do
        [[ $processes == *"/jobs/$tag/"* ]] && return
    done
    return 1
}

cr_admit() {
    cr_abandoned && return
    # xargs would give up after a task that is killed or exits with 255, so a shell stands between them.
    # shellcheck disable=SC2016
    seq 0 $((cr_count - 1)) | xargs -n 1 -P "${cr_max_running:-32}" \
        "$BASH" --norc -c '"$BASH" --norc "$0/job.sh" "$1"; true' "$cr_root/jobs/$cr_tag"
}
