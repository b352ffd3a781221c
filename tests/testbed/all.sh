#!/bin/bash
# Every daemon that the tests share, on loopback. Run as root on Debian 12: all.sh up | down
# State lives in ${TESTBED_DIR:-/var/tmp/testbed}.
set -euo pipefail
# shellcheck source=tests/testbed/common.sh
. "$(dirname "$0")/common.sh"
cd "$(dirname "$0")"

# What tests start for themselves: private Slurm clusters with accounting, and logins with tcsh or one-time codes.
extras=(slurmdbd mariadb-server tcsh libpam-oath openssl procps)
extras+=(pypy3) # A Python of another version than the client's, for FunctionPool to refuse.
extras+=(busybox acl) # Other sites' tools and folders; see tests/kit/tools.py.
extras+=(libpython3.11-testsuite) # CPython's tests of executors, for ClusterExecutor.

case ${1:-} in
up)
    echo "Installing and starting sshd, Slurm, HTCondor and Grid Engine on loopback (TESTBED=off skips this)."
    need "${extras[@]}"
    # Debian has no old bash. Where micromamba is missing, the tests make do with the system's.
    old_bash=${TESTBED_DIR:-/var/tmp/testbed}/bash-4.4
    if [[ ! -x $old_bash/bin/bash ]] && command -v micromamba >/dev/null; then
        micromamba create -qy --always-copy -p "$old_bash" -c conda-forge bash=4.4 >/dev/null
    fi
    ;;
down) ./site.sh down ;; # `make test-site` starts it.
*) echo "usage: $0 up | down" >&2 && exit 2 ;;
esac
# Every listing has all the finished jobs that the shared Slurm remembers, so a long memory slows every test.
export MIN_JOB_AGE=${MIN_JOB_AGE:-45}
# Signals that a background shell ignores would stay ignored in every job.
for daemon in sshd slurm condor gridengine; do env --default-signal "./$daemon.sh" "$1"; done
