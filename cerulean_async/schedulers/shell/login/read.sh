# shellcheck shell=bash disable=SC2154
# Reading the records of many jobs in one request. The engine calls cr_read, whose variables the other functions share.
# This request is frequent, and each `exec` saves it a fork.

# Reads lines of "POINTER TASK...", where POINTER is jobs/TAG, keys/KEY or ids/NUMBER, and prints what the record holds
# on those tasks: each file's name, then its lines behind a space.
# A name behind "!" is that of a file that cannot be read, which must not pass for one that is missing.
# A name behind "?" is that of something that is not read, as it is too large or is not a regular file.
# A name behind "@" is that of a symbolic link that leads nowhere.
# It changes the folder and the locale, so call it in a pipeline.
cr_read() {
    export LC_ALL=C
    until cd "$cr_root" 2>/dev/null; do
        # This second try, which is for the message, succeeds if the folder has been made or opened in the meantime.
        complaint=$(cd "$cr_root" 2>&1) && continue
        cat >/dev/null
        # Nothing was ever submitted, unless some folder on the way is closed to us.
        [[ $complaint == *': No such file'* || $complaint == *': Not a directory' ]] && return
        echo "$complaint" >&2
        return 1
    done
    for folder in ids jobs keys; do cr_reopen "$folder"; done
    files=() tags=() wanted=
    while read -r pointer tasks; do
        tag=${pointer#jobs/}
        [[ $pointer == jobs/* ]] || cr_resolve || continue
        cr_reopen "jobs/$tag"
        cr_check_folder "$tag" || continue
        tags[${#tags[@]}]=$tag
        wanted+="want $tag $tasks"$'\n'
        # Notes are read before events, so that the lines which a note has counted are there.
        cr_add_logs "jobs/$tag/record"
        for name in owner parents tasks; do cr_add_file "jobs/$tag/$name"; done
        for task in $tasks; do cr_add_logs "jobs/$tag/$task.events"; done
    done
    if [[ ${files[0]} ]]; then cr_print_files || return; fi
    # A folder that was closed during the read made its files seem missing, so each is checked again.
    for tag in "${tags[@]}"; do cr_check_folder "$tag"; done
    return 0
}

# cr_is_closed FOLDER succeeds if what is in it cannot be looked up.
cr_is_closed() {
    local folder=$1
    [[ ! -x . || (-e $folder && ! -x $folder) ]]
}

# cr_check_folder TAG fails unless the submission's folder can be entered, and reports one that is there but closed.
cr_check_folder() {
    local folder=jobs/$1
    [[ -x $folder ]] && return
    if cr_is_closed jobs || [[ -e $folder ]]; then echo "!$folder/record"; fi
    return 1
}

# Prints the files in $files, but for those that are too large or not regular.
cr_print_files() {
    export cr_odd
    # A file that goes in the meantime is missing, so the complaints of find do not count.
    cr_odd=$(exec find "${files[@]}" -prune \
        \( ! -type f -o -name '*.events*' -size +1024k -o ! -name tasks -size +49152k \) -print 2>/dev/null)
    printf '%s\n' "$wanted" "${files[@]}" | cr_print
}

# cr_add_file FILE adds the file to $files. It fails unless the file is there to be read.
cr_add_file() {
    local file=$1
    if [[ -r $file ]]; then
        files[${#files[@]}]=$file
        return
    elif [[ -e $file && ! -r $file ]]; then
        echo "!$file"
    elif [[ -L $file ]]; then
        echo "@$file"
    fi
    return 1
}

# cr_add_logs FIRST adds FIRST, FIRST.2 and so on, as far as they go.
cr_add_logs() {
    local first=$1 next=$1 number=1
    while cr_add_file "$next"; do next=$first.$((++number)); done
}

# Sets $tag to what $pointer leads to. An id that holds for this host alone comes first.
# The folder is checked before and after, as its permissions may change in between.
cr_resolve() {
    local file=$pointer
    tag=
    if ! cr_is_closed "${pointer%/*}"; then
        [[ -s $pointer@$HOSTNAME ]] && file=$pointer@$HOSTNAME
        if [[ -f $file && -r $file ]]; then
            echo "$pointer"
            read -r -n 40 tag 2>/dev/null <"$file"
            if [[ $tag ]]; then
                echo " $tag"
                [[ $tag != *[!0-9a-f]* ]]
                return
            fi
        fi
        cr_is_closed "${pointer%/*}" || [[ -e $file && ! (-f $file && -r $file) ]] || return 1
    fi
    echo "!$pointer"
    return 1
}

# Reads lines of "want TAG TASK..." and then the names of files, and prints those files less the labels and notes of
# other tasks. One awk does the reading, as bash would take ten times as long. It takes the place of the shell.
# For a few tasks of a large array, sed and grep find the lines ten times as fast again. If they fail, awk does it.
cr_print() {
    exec awk '
        BEGIN { count = split(ENVIRON["cr_odd"], names, "\n"); for (i = 1; i <= count; i++) odd[names[i]] }
        function output_of(command,    count, line) {
            command = command " && echo ."
            for (count = 0; (command | getline line) > 0;) output[++count] = line
            close(command)
            return count && output[count] == "." ? count - 1 : -1
        }
        function is_sparse(tag) { return (tag in large) && asked[tag] <= 20 && tag !~ /[^0-9a-f]/ }
        function pick_labels(file, tag,    count, i) {
            if ((count = output_of("sed -n" sed_lines[tag] " -e " last[tag] "q " file)) < 0) return 0
            for (i = 1; i < count; i += 2)
                print file ":" (output[i] - 1) "\n " substr(output[i + 1], 1, index(output[i + 1], "\t") - 1)
            return 1
        }
        function pick_notes(file, tag,    count, i) {
            if ((count = output_of("grep -aE \"^([^0-9]" grep_lines[tag] ")\" " file)) < 0) return 0
            for (i = 1; i <= count; i++) print " " output[i]
            return 1
        }
        function show_labels(file, tag,    task, line) {
            if (is_sparse(tag) && last[tag] > 1000 && pick_labels(file, tag)) return
            for (task = 0; task < last[tag] && (getline line < file) > 0; task++)
                if ((tag, task) in wanted) print file ":" task "\n " substr(line, 1, index(line, "\t") - 1)
        }
        function show(file, tag, has_notes,    line, status) {
            if ((status = (getline line < file)) >= 0) print file
            if (has_notes && line ~ /"count": [0-9][0-9][0-9][0-9]/) large[tag]
            if (status > 0 && has_notes && is_sparse(tag) && pick_notes(file, tag)) return
            for (; status > 0; status = (getline line < file)) {
                if (has_notes && match(line, /^[0-9]+ /) && !((tag, substr(line, 1, RLENGTH - 1)) in wanted)) continue
                if (line != "") print " " line
            }
        }
        $1 == "want" {
            for (i = 3; i <= NF; i++) {
                if (!(($2, $i) in wanted) && $i ~ /^[0-9]+$/ && ++asked[$2] <= 20) {
                    sed_lines[$2] = sed_lines[$2] " -e " ($i + 1) "= -e " ($i + 1) "p"
                    grep_lines[$2] = grep_lines[$2] "|" $i " "
                }
                wanted[$2, $i]
                if (last[$2] < $i + 1) last[$2] = $i + 1
            }
        }
        NF == 1 && !shown[$1]++ {
            split($1, part, "/")
            if ($1 in odd) print "?" $1
            else if (part[3] == "tasks") show_labels($1, part[2])
            else show($1, part[2], part[3] ~ /^record/)
            close($1)
        }'
}
