# shellcheck shell=bash
# Each function reads NUL-terminated paths from standard input, and prints one number for each.

exists() {
    local path previous=''
    while IFS= read -r -d '' path; do
        cr_refresh "$path" "$previous"
        previous=$path
        if [[ -e $path ]]; then echo 1; else echo 0; fi
    done
}

# Reopens the folders that a glob's wildcards lead through.
reopen_matched_folders() {
    local start='' rest=$1 folder
    while [[ $rest == */* ]]; do
        start+=${rest%%/*}/ rest=${rest#*/}
        [[ $start == *[*?[]* ]] || continue
        for folder in $start; do cr_reopen "${folder%/}"; done
    done
}

# The total bytes of the files that each glob matches, folders' contents included.
sizes() {
    local pattern match matches previous='' IFS=
    # Opening a file renews its size.
    local list_files='[ $# = 0 ] && exit; find -L "$@" -type f -exec head -c 0 {} + >/dev/null 2>&1
        LC_ALL=C find -L "$@" -type f -exec ls -Llnq {} +'
    shopt -s nullglob
    shopt -s globstar 2>/dev/null
    while read -r -d '' pattern; do
        matches=()
        cr_refresh "$pattern" "$previous" # As far as it has no wildcards.
        reopen_matched_folders "$pattern"
        previous=$pattern
        # shellcheck disable=SC2086 # The pattern is to be expanded, and an empty IFS keeps it whole.
        for match in $pattern; do
            if [[ -e $match ]]; then matches+=("$match"); fi
        done
        # A file is listed twice when ** matches both it and its folder.
        for match in "${matches[@]}"; do printf '%s\0' "${match%/}"; done |
            xargs -0 sh -c "$list_files" sh |
            awk '{ $1 = $1 } !seen[$0]++ { total += $5 } END { printf "%.0f\n", total }'
    done
}
