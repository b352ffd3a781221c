# shellcheck shell=bash
# The folder of one environment. Each function takes that folder, and the name of the caller's build in it.
#
#   build-X/       A virtual environment. It stays where it was made, as its scripts hold its path.
#   lock/build-X   A link whose text is build-X. It is there while that build is under way, and its builder touches lock/.
#   env            The same link, once the build is whole.
#
# A folder can be renamed to `lock` only while that is missing or empty, so there is one builder at a time. Moving the
# link publishes the build and frees the lock in one step. A builder whose link has been taken away cannot publish.

# cr_is_ready FOLDER
cr_is_ready() {
    cr_refresh "$1/env/bin/python"
    [[ -e $1/env/bin/python ]]
}

# cr_holds FOLDER BUILD
cr_holds() {
    cr_refresh "$1/lock"
    [[ -L $1/lock/$2 ]]
}

# cr_try_lock FOLDER BUILD fails if nobody has the lock afterwards.
cr_try_lock() {
    local holders
    mv -f "$1/claim-$2/lock" "$1/" && return
    cr_refresh "$1/lock"
    holders=("$1"/lock/build-*)
    [[ -L ${holders[0]} ]]
}

# cr_claim FOLDER BUILD PATIENCE prints ready or busy, or else the builds that have been given up, and claimed.
# It frees a lock that has been idle for PATIENCE seconds.
cr_claim() {
    local folder=$1 build=$2 patience=$3 root=${1%/*} draft=$1/claim-$2/lock holders now touched code others other published
    cr_is_ready "$folder" && echo ready && return
    # Others must not change the code that jobs run. The modes are set, as a default ACL overrides the umask.
    # shellcheck disable=SC2174
    [[ -d $root ]] || { mkdir -p -m 700 "${root%/*}/" "$root" && chmod 700 "$root"; } || return
    # A builder that has failed may remove the empty folder just now.
    mkdir -p "$draft" 2>/dev/null || mkdir -p "$draft" || return
    [[ -L $draft/$build ]] || ln -s "$build" "$draft/$build" || return
    cr_refresh "$folder/lock"
    holders=("$folder"/lock/build-*)
    # Both times come from the file system, so the clocks of the hosts do not matter.
    if now=$(date -r "$draft" +%s) && touched=$(date -r "$folder/lock" +%s 2>/dev/null); then
        ((now - touched <= patience)) || rm -f "${holders[@]}"
    fi
    # The holder may have left just after the first try. If nobody has the lock twice, waiting will not help.
    cr_try_lock "$folder" "$build" 2>/dev/null || cr_try_lock "$folder" "$build"
    code=$?
    rm -rf "${draft%/*}"
    ((code == 0)) || return "$code"
    # A build that is listed before the lock is seen to be ours, and is not published, has been given up.
    others=("$folder"/build-*)
    cr_holds "$folder" "$build" || { echo busy && return; }
    published=$(readlink "$folder/env")
    cr_is_ready "$folder" && cr_release "$folder" "$build" && echo ready && return
    [[ ! $published ]] || rm -f "$folder/env" || return # It leads to no interpreter.
    for other in "${others[@]}"; do
        [[ $other == "$folder/$build" || $other == "$folder/$published" ]] || printf '%s\n' "${other##*/}"
    done
    mkdir -p "$folder/$build/work" && echo claimed
}

# cr_remove FOLDER BUILD OTHER... removes builds that have been given up.
cr_remove() {
    cd "$1" && shift 2 && rm -rf -- "$@"
    return 0
}

# cr_touch FOLDER BUILD shows that the builder is alive.
cr_touch() {
    ! cr_holds "$1" "$2" || touch -c "$1/lock"
}

# cr_publish FOLDER BUILD prints ready, or busy if the lock has been taken away.
cr_publish() {
    local folder=$1 build=$2
    if cr_holds "$folder" "$build"; then
        rm -rf "$folder/$build/work"
        mv "$folder/lock/$build" "$folder/env" || ! cr_holds "$folder" "$build" || return
        rmdir "$folder/lock" 2>/dev/null
    fi
    if cr_is_ready "$folder"; then echo ready; else echo busy; fi
}

# cr_release FOLDER BUILD removes a build, unless it is published. It prints held if the lock was still this build's.
cr_release() {
    local folder=$1 build=$2
    ! cr_holds "$folder" "$build" || echo held
    rm -f "$folder/lock/$build"
    cr_reopen "$folder"
    [[ $(readlink "$folder/env") == "$build" ]] || rm -rf "${folder:?}/$build" "$folder/claim-$build"
    rmdir "$folder/lock" "$folder" 2>/dev/null
    return 0
}
