# shellcheck shell=bash disable=SC2034,SC2154
# Writing to the record, as both clients and jobs do. docs/record.md gives the format.
# $cr_root is the cluster's folder in the state directory, and a TAG names one submission's folder in it.
#
# On NFS, appends from two hosts overwrite each other. So each log has one writer, and whatever several hosts may want
# to write is a decision: a file that only one of them can make.

cr_unused=()

# Removes the files that $cr_unused names. It is a step of its own, so that one rm serves many writes.
cr_remove_unused() {
    ((${#cr_unused[@]} == 0)) || command rm -rf "${cr_unused[@]}"
    cr_unused=()
}

# Sets $cr_now to the seconds since the epoch.
cr_clock() {
    cr_now=${EPOCHSECONDS:-$(command -p date +%s)}
}

# cr_append FILE TEXT adds a line to a log. Its closing dot shows that it is whole, and its leading newline keeps it
# apart from a line that is not. The names begin with cr_ as this also runs after a job's setup: see launch.sh.
cr_append() {
    local cr_file=$1 cr_text=$2
    printf '\n%s .\n' "$cr_text" >>"$cr_file"
}

# cr_write FILE TEXT writes a file and reads it back. NFS may report a full quota only at close, which bash ignores.
cr_write() {
    local LC_ALL=C cr_file=$1 cr_text=$2 cr_stored=''
    printf '%s' "$cr_text" >"$cr_file" || return
    IFS='' read -r -d '' cr_stored <"$cr_file"
    # Unlike bash, cat checks the close, and names the cause.
    [[ $cr_stored == "$cr_text" ]] || printf '%s' "$cr_text" | command cat >"$cr_file"
}

# cr_create FILE makes an empty file, and succeeds for exactly one of those who race for it.
cr_create() {
    local file=$1 status
    set -C
    true 2>/dev/null >"$file"
    status=$?
    set +C
    return "$status"
}

# cr_write_once FILE LINE makes the file, whole, unless somebody else has made it. Read it to learn whose line holds.
# The draft lies beside it, as some file systems link only within a folder.
cr_write_once() {
    local file=$1 line=$2
    local draft=$file.draft-$HOSTNAME-${BASHPID:-$$}-$RANDOM
    cr_unused+=("$draft")
    cr_write "$draft" "$line"$'\n' || return
    command ln "$draft" "$file" 2>/dev/null && return
    cr_reopen "${file%/*}"
    # If nobody else has made the file, ln failed for another reason, which this second try prints.
    [[ -e $file ]] || command ln "$draft" "$file"
}

# cr_announce TAG TASK tells waiters to look. It is only a hint, so a line that NFS drops does no harm.
cr_announce() {
    local tag=$1 task=$2
    printf '%s %s\n' "$tag" "$task" 2>/dev/null >>"$cr_root/journal"
}

# cr_has_record TAG fails once the submission is being removed, as its file `record` goes first.
cr_has_record() {
    local folder=$cr_root/jobs/$1
    cr_reopen "$folder"
    cr_reopen "$folder/record"
    [[ -s $folder/record ]]
}

# cr_owner TAG sets $cr_owner to the id of the one job that may run this submission, or to "void" if none may.
# It fails while that is undecided.
cr_owner() {
    local file=$cr_root/jobs/$1/owner
    cr_owner=
    [[ -f $file ]] && read -r cr_owner _ <"$file"
}

# cr_point_id TAG ID makes the id lead to the submission. The file is never emptied, as another host may be reading it.
cr_point_id() {
    local tag=$1 id=$2
    printf '%s\n' "$tag" 1<>"$cr_root/ids/${id%%[!0-9]*}"
}

# cr_claim_owner TAG ID [HOST] proposes ID as the owner, and sets $cr_owner. The first proposal holds, whether a client
# or a job makes it. HOST is the one from which the job was submitted or seen in the queue.
cr_claim_owner() {
    local tag=$1 id=$2 host=${3-}
    cr_has_record "$tag" || return
    cr_owner "$tag" && return
    [[ $id == void ]] || cr_point_id "$tag" "$id"
    # The record is checked again, as a removal may have taken the true owner's file in the meantime.
    cr_write_once "$cr_root/jobs/$tag/owner" "$id${host:+ $host}" && cr_owner "$tag" && cr_has_record "$tag"
}
