# shellcheck shell=bash disable=SC2030,SC2031,SC2154

# Reads lines of "POINTER TASK...", where POINTER is jobs/TAG, keys/KEY or ids/NUMBER, and prints what the record holds
# on those tasks: each file's name, then its lines behind a space.
# A name behind "!" is that of a file that cannot be read, which must not pass for one that is missing.
# A name behind "?" is that of something that is not read, as it is too large or is not a regular file.
cr_read() (
    if ! cd "$cr_root" 2>/dev/null; then
        cat >/dev/null
        # Nothing was ever submitted, unless some folder on the way is closed to us.
        ! (LC_ALL=C cd "$cr_root" || exit) 2>&1 | grep -v -e 'No such file' -e 'Not a directory' >&2
        return
    fi
    export LC_ALL=C
    files=() wanted=
    while read -r pointer tasks; do
        tag=${pointer#jobs/}
        [[ $pointer == jobs/* ]] || cr_resolve || continue
        if [[ ! -x jobs/$tag ]]; then
            if [[ -e jobs/$tag || (-e jobs && ! -x jobs) ]]; then echo "!jobs/$tag/record"; fi
            continue
        fi
        wanted+="jobs/$tag $tasks"$'\n'
        for name in record parents tasks ${tasks// /.events }.events; do
            if [[ -r jobs/$tag/$name ]]; then
                files[${#files[@]}]=jobs/$tag/$name
            elif [[ -e jobs/$tag/$name && ! -r jobs/$tag/$name ]]; then
                echo "!jobs/$tag/$name"
            fi
        done
    done
    [[ ${files[0]} ]] || return 0
    # A file that goes in the meantime is missing, so the complaints of find do not count.
    odd=$(find "${files[@]}" -prune \( ! -type f -o -name '*.events' -size +1024k -o ! -name tasks -size +16384k \) \
        -print 2>/dev/null)
    printf '%s' "$wanted" | cr_odd=$odd cr_print
)

# Sets $tag to what $pointer leads to. An id that holds for this host alone comes first.
cr_resolve() {
    local file=$pointer
    [[ -s $pointer@$HOSTNAME ]] && file=$pointer@$HOSTNAME
    if [[ -f $file && -r $file ]]; then
        tag=
        read -r -n 40 tag <"$file"
        echo "$pointer"
        [[ $tag ]] && echo " $tag" && [[ $tag != *[!0-9a-f]* ]]
    else
        if [[ (-e $file && ! (-f $file && -r $file)) || (-e ${file%/*} && ! -x ${file%/*}) ]]; then echo "!$pointer"; fi
        return 1
    fi
}

# One awk does the reading, as bash would take ten times as long.
cr_print() {
    awk '
        BEGIN { count = split(ENVIRON["cr_odd"], names, "\n"); for (i = 1; i <= count; i++) odd[names[i]] }
        function show(file,    line, status) {
            if (file in shown) return
            shown[file]
            if (file in odd) { print "?" file; return }
            if ((status = (getline line < file)) >= 0) print file
            for (; status > 0; status = (getline line < file)) if (line != "") print " " line
            close(file)
        }
        {
            show($1 "/record")
            show($1 "/parents")
            for (i = 2; i <= NF; i++) {
                show($1 "/" $i ".events")
                wanted[$1, $i] = 1
                if (last[$1] < $i + 1) last[$1] = $i + 1
            }
        }
        END {
            for (folder in last) {
                file = folder "/tasks"
                if (file in odd) continue
                for (task = 0; task < last[folder] && (getline line < file) > 0; task++)
                    if ((folder, task) in wanted) print file ":" task "\n " substr(line, 1, index(line, "\t") - 1)
                close(file)
            }
        }'
}
