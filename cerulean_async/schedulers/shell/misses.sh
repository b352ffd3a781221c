# shellcheck shell=bash disable=SC2154
# Noting that looks have missed a task, or found it again.

# cr_note TAG LINE adds a line to a submission's record, unless that has been removed.
cr_note() {
    [[ ! -e $cr_root/jobs/$1/record ]] || cr_append "$cr_root/jobs/$1/record" "$2"
}

# cr_flag_missed TAG makes every listing name the submission, so that whoever sees its tasks alive clears their misses.
cr_flag_missed() {
    [[ -d $cr_root/missed ]] || mkdir -m 700 "$cr_root/missed"
    true >>"$cr_root/missed/$1"
}

cr_unflag_missed() {
    [[ ! -e $cr_root/missed/$1 ]] || rm -f "$cr_root/missed/$1"
}
