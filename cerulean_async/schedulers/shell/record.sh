# shellcheck shell=bash disable=SC2034,SC2154
# Writing to the record, from the login node and from jobs. docs/promises.md gives the format.
# $cr_root is the cluster's folder in the state directory.

# cr_append FILE TEXT. The dot shows that the line is whole; the leading newline keeps it apart from one that is not.
cr_append() {
    printf '\n%s .\n' "$2" >>"$1"
}

cr_clock() {
    cr_now=${EPOCHSECONDS:-$(command -p date +%s)}
}

# cr_event TAG TASK KIND [DETAILS]
cr_event() {
    cr_clock
    cr_append "$cr_root/jobs/$1/$2.events" "$3 $cr_now${4:+ $4}"
}

# cr_announce TAG TASK tells waiters to look. It is only a hint, so a line that NFS drops does no harm.
cr_announce() {
    printf '%s %s\n' "$1" "$2" 2>/dev/null >>"$cr_root/journal"
}

# cr_create FILE succeeds for exactly one of those who race for it, on NFS too.
cr_create() {
    set -C
    true 2>/dev/null >"$1"
    set -- $?
    set +C
    return "$1"
}

# cr_owner TAG sets $cr_owner to the id of the one job that may run this submission, or to "void" if none may.
cr_owner() {
    local kind rest
    while read -r kind cr_owner rest; do
        [[ $kind == id && $rest == . ]] && return
    done <"$cr_root/jobs/$1/record"
    cr_owner=
    return 1
}

# cr_settle TAG ID proposes ID as the owner. The first proposal holds, whether the submitter or a job makes it.
cr_settle() {
    [[ -s $cr_root/jobs/$1/record ]] || return
    cr_owner "$1" && return
    [[ $2 == void ]] || printf '%s\n' "$1" >"$cr_root/ids/${2%%[!0-9]*}"
    cr_append "$cr_root/jobs/$1/record" "id $2" && cr_owner "$1"
}
