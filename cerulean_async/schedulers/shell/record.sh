# shellcheck shell=bash disable=SC2034,SC2154
# What clients and jobs share of the record. docs/record.md gives the format.
# $cr_root is the cluster's folder in the state directory.
#
# On NFS, appends from two hosts overwrite each other. So each log has one writer, and whatever several hosts may want
# to write is a decision: a file that only one of them can make.

cr_unused=()

# cr_tidy removes what $cr_unused names. It is a step of its own, so that one process serves many decisions.
cr_tidy() {
    ((${#cr_unused[@]} == 0)) || command rm -rf "${cr_unused[@]}"
    cr_unused=()
}

cr_clock() {
    cr_now=${EPOCHSECONDS:-$(command -p date +%s)}
}

# cr_append FILE TEXT. The dot shows that the line is whole; the leading newline keeps it apart from one that is not.
cr_append() {
    printf '\n%s .\n' "$2" >>"$1"
}

# cr_write FILE TEXT reads the file back, as NFS may report a full quota only at close, which bash does not check.
cr_write() {
    local LC_ALL=C stored=''
    printf '%s' "$2" >"$1" || return
    IFS='' read -r -d '' stored <"$1"
    [[ $stored == "$2" ]] || printf '%s' "$2" | command cat >"$1" # cat checks, and names the cause.
}

# cr_create FILE makes an empty file, and succeeds for exactly one of those who race for it.
cr_create() {
    set -C
    true 2>/dev/null >"$1"
    set -- $?
    set +C
    return "$1"
}

# cr_decide FILE LINE makes the file, whole, unless somebody else has made it. Read it to learn whose line holds.
# The draft lies beside it, as some file systems link only within a folder.
cr_decide() {
    local draft=$1.draft-$HOSTNAME-${BASHPID:-$$}-$RANDOM
    cr_unused+=("$draft")
    cr_write "$draft" "$2"$'\n' || return
    command ln "$draft" "$1" 2>/dev/null && return
    cr_reopen "${1%/*}"
    [[ -e $1 ]] || command ln "$draft" "$1" # This time its complaint is wanted.
}

# cr_announce TAG TASK tells waiters to look. It is only a hint, so a line that NFS drops does no harm.
cr_announce() {
    printf '%s %s\n' "$1" "$2" 2>/dev/null >>"$cr_root/journal"
}

# cr_has_record TAG fails once the submission is being removed, as its record goes first.
cr_has_record() {
    cr_reopen "$cr_root/jobs/$1"
    cr_reopen "$cr_root/jobs/$1/record"
    [[ -s $cr_root/jobs/$1/record ]]
}

# cr_owner TAG sets $cr_owner to the id of the one job that may run this submission, or to "void" if none may.
cr_owner() {
    local file=$cr_root/jobs/$1/owner
    cr_owner=
    [[ -f $file ]] && read -r cr_owner _ <"$file"
}

# cr_point_id TAG ID makes the id lead to the submission. The file is never emptied, as another host may be reading it.
cr_point_id() {
    printf '%s\n' "$1" 1<>"$cr_root/ids/${2%%[!0-9]*}"
}

# cr_settle TAG ID [HOST] proposes ID as the owner. The first proposal holds, whether a client or a job makes it.
# HOST is the one from which the job was submitted or seen in the queue.
cr_settle() {
    cr_has_record "$1" || return
    cr_owner "$1" && return
    [[ $2 == void ]] || cr_point_id "$1" "$2"
    # A removal may have taken the true owner's file in the meantime.
    cr_decide "$cr_root/jobs/$1/owner" "$2${3:+ $3}" && cr_owner "$1" && cr_has_record "$1"
}
