# shellcheck shell=bash
# Functions for the scripts of the testbed, which source this file.

die() { echo "$*" >&2; exit 1; }

# wait_for COMMAND... repeats a command until it succeeds. It fails after $wait_seconds, which the script sets.
wait_for() {
    local deadline=$((SECONDS + ${wait_seconds:?}))
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || return 1
        sleep 0.2
    done
}

# need PACKAGE... installs Debian's packages, unless they are all there.
need() {
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]] && return
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
        install --no-install-recommends --no-upgrade "$@" >/dev/null
}

# unpack SUITE TREE install|download PACKAGE... unpacks packages of some Debian, with or without what they depend on.
unpack() {
    local suite=$1 tree=$2 apt=$2.apt mirror file
    rm -rf "$apt"
    mkdir -p "$apt"/{lists,archives}/partial "$tree"
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$apt/sources.list"
    touch "$apt/status"
    local get=(apt-get -qq -o "Dir::Etc::sourcelist=$apt/sources.list" -o Dir::Etc::sourceparts=-
        -o "Dir::State::lists=$apt/lists" -o "Dir::State::status=$apt/status" -o "Dir::Cache=$apt"
        -o APT::Sandbox::User=root --no-install-recommends)
    "${get[@]}" update
    (cd "$apt/archives" && "${get[@]}" --download-only "${@:3}")
    for file in "$apt"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$file" | tar -x --keep-directory-symlink -C "$tree" --exclude=./usr/share/{doc,man,locale}
    done
    rm -rf "$apt"
}
