# shellcheck shell=bash
# Each function reads NUL-terminated paths from standard input, and prints one number for each.

# Prints 1 for a path that exists, and else 0.
exists() {
    local path previous=''
    while IFS= read -r -d '' path; do
        cr_refresh "$path" "$previous"
        previous=$path
        if [[ -e $path ]]; then echo 1; else echo 0; fi
    done
}

# Reopens the folders that a glob's wildcards lead through, so that NFS forgets what it has cached of them.
reopen_matched_folders() {
    local start='' rest=$1 folder
    while [[ $rest == */* ]]; do
        start+=${rest%%/*}/
        rest=${rest#*/}
        [[ $start == *[*?[]* ]] || continue
        for folder in $start; do cr_reopen "${folder%/}"; done
    done
}

# Prints the total bytes of the files that each glob matches, folders' contents included.
sizes() {
    local pattern match matches previous='' IFS=
    # Each file is opened first, which makes NFS renew its size.
    local list_files='[ $# = 0 ] && exit; find -L "$@" -type f -exec head -c 0 {} + >/dev/null 2>&1
        LC_ALL=C find -L "$@" -type f -exec ls -Llnq {} +'
    shopt -s nullglob
    shopt -s globstar 2>/dev/null
    while read -r -d '' pattern; do
        matches=()
        # This refreshes the path only up to its first wildcard.
        cr_refresh "$pattern" "$previous"
        reopen_matched_folders "$pattern"
        previous=$pattern
        # shellcheck disable=SC2086 # The pattern is to be expanded, and an empty IFS keeps it whole.
        for match in $pattern; do
            if [[ -e $match ]]; then matches+=("$match"); fi
        done
        # A file is listed twice when ** matches both it and its folder, so awk counts each line once.
        for match in "${matches[@]}"; do printf '%s\0' "${match%/}"; done |
            xargs -0 sh -c "$list_files" sh |
            awk '{ $1 = $1 } !seen[$0]++ { total += $5 } END { printf "%.0f\n", total }'
    done
}
