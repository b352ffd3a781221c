# shellcheck shell=bash disable=SC2154
# Keeping others out of the state directory. A umask is not enough, as a default ACL on a parent overrides it.

# cr_is_ours DIRECTORY succeeds if it holds nothing but things of ours. The mode of any other is the user's own affair.
cr_is_ours() {
    local directory=$1 entry
    [[ -O $directory && ! $directory -ef ~ ]] || return
    for entry in "$directory"/* "$directory"/.[!.]* "$directory"/..?*; do
        [[ -e $entry || -L $entry ]] || continue
        case ${entry##*/} in
        v1 | functions | environments | dask | campaign-logs) ;;
        *) return 1 ;;
        esac
    done
}

# cr_list_folders DIRECTORY sets the array $cr_folders to the topmost folders that only their owner may enter.
cr_list_folders() {
    local directory=$1 folder
    cr_folders=()
    if cr_is_ours "$directory"; then cr_folders=("$directory"); fi
    for folder in "$directory"/{v1,v1/*,v1/*/{keys,ids,jobs},functions,environments,dask}; do
        if [[ -d $folder && -O $folder ]]; then cr_folders+=("$folder"); fi
    done
}

# cr_close_folders DIRECTORY gives those folders mode 700, as an earlier release may have left them open.
cr_close_folders() {
    local directory=$1
    cr_list_folders "$directory"
    ((${#cr_folders[@]} == 0)) || chmod 700 "${cr_folders[@]}"
}
