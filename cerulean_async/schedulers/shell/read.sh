# shellcheck shell=bash disable=SC2154

# Reads lines of "POINTER TASK", where POINTER is jobs/TAG, keys/KEY or ids/NUMBER, and prints what the record holds
# on that task: each file's name, then its lines behind a space. One awk does it, as bash would take ten times as long.
# A name behind "!" is that of a file that exists and cannot be read, which must not pass for one that is missing.
cr_read() (
    if ! cd "$cr_root" 2>/dev/null; then
        cat >/dev/null
        # Nothing was ever submitted, unless some folder on the way is closed to us.
        ! (LC_ALL=C cd "$cr_root" || exit) 2>&1 | grep -v -e 'No such file' -e 'Not a directory' >&2
        return
    fi
    LC_ALL=C awk -v host="$HOSTNAME" '
        function show(file,    line, status) {
            if (file in first) return first[file]
            first[file] = ""
            if ((status = (getline line < file)) >= 0) print file
            else if (file ~ /^jobs/) unopened[file]
            if (status > 0) first[file] = line
            for (; status > 0; status = (getline line < file)) if (line != "") print " " line
            close(file)
            return first[file]
        }
        {
            if ($1 ~ /^jobs/) tag = substr($1, 6)
            else if ($1 ~ /^keys/ || (tag = show($1 "@" host)) == "") tag = show($1)
            if (tag !~ /^[0-9a-f]+$/) next
            folder = "jobs/" tag
            if (show(folder "/record") ~ /"depth": [1-9]/) show(folder "/parents")
            show(folder "/" $2 ".events")
            wanted[folder, $2] = 1
            if (last[folder] < $2 + 1) last[folder] = $2 + 1
        }
        END {
            for (folder in last) {
                file = folder "/tasks"
                for (task = 0; task < last[folder] && (getline line < file) > 0; task++)
                    if ((folder, task) in wanted) print file ":" task "\n " substr(line, 1, index(line, "\t") - 1)
                close(file)
            }
            fflush()
            for (file in unopened) print file | "while read -r f; do [ -r $f ] || [ ! -e $f ] || echo !$f; done"
        }'
)
