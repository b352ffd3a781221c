# shellcheck shell=bash disable=SC2013,SC2154
# Finding the submissions that depend on others. Each function reads a tag on each line, and prints "PARENT CHILD".
# They change the folder, so call them in a pipeline. They read with cat, as bash takes a pipe byte by byte.

# Reads parents, and prints the children that their folders name. It takes away the names of children that have gone.
cr_list_children() {
    local parent folder name names gone=()
    cd "$cr_root/jobs" || return
    for parent in $(cat); do
        folder=$parent/children
        cr_reopen "$parent"
        [[ -d $folder ]] || continue
        true <"$folder" || return
        names=("$folder"/*)
        cr_reopen .
        for name in "${names[@]}"; do
            if [[ -e ${name##*/} ]]; then
                echo "$parent ${name##*/}"
            elif [[ -e $name ]]; then
                gone+=("$name")
            fi
        done
    done
    ((${#gone[@]} == 0)) || printf '%s\n' "${gone[@]}" | xargs rm -f 2>/dev/null
    return 0
}

# Reads submissions, and prints their parents. The parent is "?" for one whose record has yet to be written.
cr_search_children() {
    local child
    cd "$cr_root/jobs" || return
    for child in $(cat); do
        cr_reopen "$child"
        if [[ ! -e $child/record ]]; then
            echo "$child"
        elif [[ -f $child/parents ]]; then
            echo "$child $child/parents"
        fi
    done | awk '
        NF == 1 { print "?", $1 }
        NF == 2 {
            for (previous = ""; (getline line < $2) > 0; previous = word[1])
                if (split(line, word, " ") && word[1] "" != previous "") print word[1], $1
            close($2)
        }'
}
