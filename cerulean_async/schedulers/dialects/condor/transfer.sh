# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# HTCondor's further part of job.sh, for a node that cannot see the record. transfer.py gives the whole picture.
# The job makes a record of its own in the scratch folder, so that the rest of job.sh runs as it does anywhere.

if [[ ${1-} == launch ]]; then cr_root=${0%/jobs/*}; else cr_root=$PWD/.cerulean; fi
cr_home=${cr_root%/*} cr_has_one_task=1
cr_setup_errors=$cr_root/setup.err

# Makes the job's record. HTCondor takes back the link to its events, and all that is in `out`, so both must exist.
cr_make_record() {
    local folder=$cr_root/jobs/$cr_tag
    mkdir -p "$folder" "$cr_root"/{ids,in,out} || return
    ln -s "jobs/$cr_tag/$cr_task.events" "$cr_root/cerulean-events" || return
    mv "$0" "$folder/job.sh" && mv "$cr_task.cerulean-task" "$folder/tasks" || return
    echo >"$folder/record" && echo "$cr_native" >"$folder/owner"
}

# HTCondor puts each input at the top, by its name. All that belong elsewhere go out of the way first, as one of them
# may have the name of another's folder. The task's further lines name the folders that its outputs expect.
cr_place_inputs() {
    local path cr_folders=()
    for path in "${cr_inputs[@]}"; do
        [[ $path != */* ]] || mv -- "${path##*/}" "$cr_root/in/" || return
    done
    for path in "${cr_inputs[@]}"; do
        [[ $path != */* ]] || { mkdir -p -- "${path%/*}" && mv -- "$cr_root/in/${path##*/}" "$path"; } || return
    done
    eval "$(sed 1d "$cr_root/jobs/$cr_tag/tasks")"
    ((${#cr_folders[@]} == 0)) || mkdir -p -- "${cr_folders[@]}"
}

# cr_give_up CODE KIND [DETAILS] leaves before the wrapper has begun.
cr_give_up() {
    cr_events=$cr_root/jobs/$cr_tag/$cr_task.events
    cr_event "${@:2}"
    exit "$1"
}

# Runs before the wrapper. The gate has seen to the parents.
cr_unpack() {
    cr_has_parents=''
    cr_make_record || exit 97
    # The job's requirements forbid a second start, but a site can rewrite those.
    if [[ -z $cr_rerunnable ]] && cr_read_ad "$_CONDOR_JOB_AD" NumShadowStarts && ((cr_value > 1)); then
        cr_give_up 98 restarted
    fi
    cr_load_task
    [[ -z $cr_joins_streams ]] || exec 2>&1
    cr_place_inputs || cr_give_up 98 failed "its inputs could not be put in place in the scratch folder"
}

# The errors of setup go through a file, from which the reason for a failure can quote them.
cr_before_setup() {
    [[ $cr_setup ]] || return 0
    cr_stderr=$cr_setup_errors
    exec 58>&2 2>>"$cr_stderr"
}

cr_after_setup() {
    [[ $cr_setup ]] || return 0
    if [[ /dev/fd/2 -ef $cr_stderr ]]; then exec 2>&58; fi
    command -p cat "$cr_stderr" >&58
    command -p rm -f "$cr_stderr"
    exec 58>&-
}

# Moves the outputs that exist to `out`. If HTCondor were told their names, it would hold the job for a missing one.
cr_collect_outputs() {
    local path target
    cd "$cr_home" || return
    for path in "${cr_outputs_to_collect[@]}"; do
        [[ -e $path ]] || continue
        target=$cr_root/out/$path
        mkdir -p "${target%/*}" || return
        # A link may lead to something that stays behind.
        if [[ $(find "./$path" -type l | head -n 1) ]]; then cp -RLp -- "$path" "$target"; else mv -- "$path" "$target"; fi || return
    done
}

cr_exit() {
    local code=$1
    [[ ! -f $cr_setup_errors ]] || cat "$cr_setup_errors" >&2
    cr_collect_outputs || ((code)) || code=1
    cr_finish "$code"
}
