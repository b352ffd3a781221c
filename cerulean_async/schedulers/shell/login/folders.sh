# shellcheck shell=bash disable=SC2154
# Keeping others out of the state directory. A umask is not enough, as a default ACL on a parent overrides it.

# cr_is_ours DIRECTORY succeeds if it holds nothing but things of ours. Any other is the user's own.
cr_is_ours() {
    local entry
    [[ -O $1 && ! $1 -ef ~ ]] || return
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        [[ -e $entry || -L $entry ]] || continue
        case ${entry##*/} in
        v1 | functions | campaign-logs) ;;
        *) return 1 ;;
        esac
    done
}

# cr_list_folders DIRECTORY sets the array $cr_folders to the topmost folders that only their owner may enter.
cr_list_folders() {
    local folder
    cr_folders=()
    if cr_is_ours "$1"; then cr_folders=("$1"); fi
    for folder in "$1"/{v1,v1/*,v1/*/{keys,ids,jobs},functions}; do
        if [[ -d $folder && -O $folder ]]; then cr_folders+=("$folder"); fi
    done
}

# cr_close_folders DIRECTORY mends those that an earlier release has left open.
cr_close_folders() {
    cr_list_folders "$1"
    ((${#cr_folders[@]} == 0)) || chmod 700 "${cr_folders[@]}"
}
