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

# cr_ad_exceeds NAME LIMIT succeeds if that count in the job's ad is above the limit.
cr_ad_exceeds() {
    cr_read_ad "$_CONDOR_JOB_AD" "$1" && ((cr_value > $2))
}

# Runs before the wrapper. The gate has seen to the parents.
cr_unpack() {
    cr_has_parents=''
    # The job's requirements forbid both of these starts, but a site can rewrite those. A job that may not be the owner
    # leaves no events, as they would replace the owner's.
    if grep -qsix 'CeruleanMayStart = false' "$_CONDOR_JOB_AD"; then
        echo "cerulean: HTCondor started the job against its requirements, so it did not run" >&2
        exit 98
    fi
    cr_make_record || exit 97
    if [[ -z $cr_rerunnable ]] && { cr_ad_exceeds NumJobStarts 0 || cr_ad_exceeds NumShadowStarts 2; }; then
        cr_give_up 98 restarted
    fi
    cr_load_task
    [[ -z $cr_joins_streams ]] || exec 2>&1
    cr_place_inputs || cr_give_up 98 failed "its inputs could not be put in place in the scratch folder"
    cr_note_inputs_among_outputs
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

# Notes what the outputs hold before the command runs, which is what came with the inputs. The loop waits for the file
# system's clock, so that whatever changes from now on is newer than the mark.
cr_note_inputs_among_outputs() {
    local path came=$cr_root/came
    for path in "${cr_outputs_to_collect[@]}"; do
        [[ ! -e $path ]] || { mkdir -p "$came/$(dirname "./$path")" && cp -Rl "./$path" "$came/$path"; }
    done
    [[ -d $came ]] && true >"$came.mark" || return 0
    until true >"$came.later" && [[ $came.later -nt $came.mark ]]; do sleep 0.01; done
}

# Prints the files among the outputs that are still as they came, each with a NUL behind it. They must not go back, as
# another job may have written newer ones there.
cr_print_unchanged() {
    local path file
    for path in "${cr_outputs_to_collect[@]}"; do
        [[ -e $cr_root/came/$path && -e $path ]] || continue
        find "./$path" -type f ! -cnewer "$cr_root/came.mark" -print0 | while IFS='' read -r -d '' file; do
            if [[ $file -ef $cr_root/came/$file ]]; then printf '%s\0' "$file"; fi
        done
    done
}

# cr_collect_output PATH puts one output into `out`, by hard links where it can. A link becomes what it leads to. What
# HTCondor cannot carry, such as a pipe or a link to nothing, is left out.
cr_collect_output() {
    local path=./$1 target=$cr_root/out/$1 file
    find "$path" -type d ! -perm -700 -exec chmod u+rwx {} \;
    find "$path" ! -type f ! -type d -print0 | while IFS='' read -r -d '' file; do
        [[ -f $file || -d $file ]] || rm -f "$file"
    done
    mkdir -p "${target%/*}" || return
    cp -RLl "$path" "$target" 2>/dev/null || { rm -rf "$target" && cp -RL "$path" "$target"; }
}

# HTCondor takes back what is in `out`. If it were told the outputs' names, it would hold the job for a missing one.
cr_deliver_outputs() {
    local path
    [[ $cr_has_outputs ]] && cd "$cr_home" || return
    cr_print_unchanged >"$cr_root/unchanged"
    for path in "${cr_outputs_to_collect[@]}"; do
        [[ ! -e $path ]] || cr_collect_output "$path" || cr_undelivered=${cr_undelivered:-$path}
    done
    (cd "$cr_root/out" && xargs -0 rm -f <"$cr_root/unchanged")
}

# Waits until HTCondor has read all that the job has printed, as it drops what is still in a pipe when the job ends.
# Only perl can ask how much that is, by the call FIONREAD. Without perl, a pause has to do.
cr_drain_streams() {
    [[ -p /dev/fd/1 || -p /dev/fd/2 ]] || return
    type -P perl >/dev/null || { sleep 3; return; }
    # shellcheck disable=SC2016
    LC_ALL=C perl -e 'for $stream (grep { -p $_ } \*STDOUT, \*STDERR) {
            for (1 .. 60000) {
                $size = pack "i", 0;
                ioctl $stream, 0x541B, $size or exit 1;
                unpack "i", $size or last;
                select undef, undef, undef, 0.01;
            }
        }' || sleep 3
}

cr_exit() {
    [[ ! -f $cr_setup_errors ]] || cat "$cr_setup_errors" >&2
    cr_drain_streams
    cr_finish "$@"
}
