# shellcheck shell=bash disable=SC2154
# What `cerulean doctor` runs on the login node. It comes after schedulers/shell/login/folders.sh.

# cr_describe_login TOOL... prints the account, the version of bash, and each tool that is not on PATH, a line each.
cr_describe_login() {
    local tool
    echo "${USER:-$UID}@$HOSTNAME"
    echo "$BASH_VERSION"
    for tool; do
        type -P "$tool" >/dev/null || echo "$tool"
    done
}

# cr_try_writing DIRECTORY makes a file there, and both kinds of link, as a job's record needs them all.
# It then prints the file system's type and source, if df can tell.
cr_try_writing() {
    local directory=$1
    umask 077
    # shellcheck disable=SC2174 # The umask covers the parents.
    mkdir -p -m 700 "$directory" || return
    cr_file=$(mktemp "$directory/doctor.XXXXXX") || return
    trap 'rm -f "$cr_file" "$cr_file.hard" "$cr_file.soft"' EXIT
    # Unlike echo, cat notices a write that fails only when the file is closed, as one over a quota on NFS does.
    echo | cat >"$cr_file" || return
    ln "$cr_file" "$cr_file.hard" || return
    ln -s nowhere "$cr_file.soft" || return
    df -PT "$directory" 2>/dev/null | awk 'NR == 2 { print $2, "from", $1 }'
    return 0
}

# cr_list_modes DIRECTORY prints the mode and the path of each folder that only its owner should be able to enter.
cr_list_modes() {
    local directory=$1 folder listing
    cr_list_folders "$directory"
    for folder in "${cr_folders[@]}"; do
        listing=$(ls -ldL "$folder") || return
        echo "${listing:0:10} $folder"
    done
}
