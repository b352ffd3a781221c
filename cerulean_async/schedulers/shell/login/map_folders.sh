# shellcheck shell=bash
# What `prune` needs to know about function maps. The first argument of each function is the state directory.
export LC_ALL=C

# cr_list_maps STATE prints the name of each map's folder.
cr_list_maps() {
    local state_directory=$1
    [[ -e $state_directory/functions ]] || return 0
    cd "$state_directory/functions" && printf '%s\n' map-*
}

# cr_describe_maps STATE NAME... prints for each folder its name, its time, whether it has ended, and its identity.
cr_describe_maps() {
    local state_directory=$1 name changed_at state opening identity pattern='"identity": "([0-9a-f]+)"'
    cd "$state_directory/functions" || return
    shift
    for name; do
        cr_reopen "$name"
        changed_at=$(date -r "$name" +%s 2>/dev/null) || continue
        state=open opening='' identity=-
        [[ ! -e $name/ended ]] || state=ended
        [[ ! -f $name/manifest ]] || read -r -n 100 opening <"$name/manifest"
        [[ ! $opening =~ $pattern ]] || identity=${BASH_REMATCH[1]}
        echo "$name $changed_at $state $identity"
    done
}

# cr_maps_on_record STATE prints the identity of each map that has a job on record.
# It looks at every cluster, as they may share a home.
cr_maps_on_record() {
    local state_directory=$1 jobs record opening pattern='"key": "map-([0-9a-f]+)-'
    for jobs in "$state_directory"/v*/*; do
        cr_reopen "$jobs"
        jobs+=/jobs
        [[ ! -e $jobs || -r $jobs && -x $jobs ]] || { echo "$jobs is closed to this user" >&2 && return 1; }
        for record in "$jobs"/*/record; do
            opening=
            [[ ! -f $record ]] || read -r -n 400 opening <"$record"
            [[ ! $opening =~ $pattern ]] || echo "${BASH_REMATCH[1]}"
        done
    done
}
