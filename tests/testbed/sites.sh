#!/bin/bash
# Runs the contract suite and the site's own tests on each kind of site: sites.sh PYTEST [OPTION...]
# ROWS picks some by number, such as ROWS='1 4'. Run as root on Debian 12, on x86-64.
set -euo pipefail
cd "$(dirname "$0")/../.."

rows=(
    'SUITE=trixie NFS_OPTIONS=vers=3,actimeo=120 CERULEAN_TEST_ROUNDS=1000'
    'SUITE=sid NFS_OPTIONS=vers=4.2'
    'SUITE=bullseye NFS_OPTIONS=vers=3'
    'SUITE=trixie NFS_OPTIONS=vers=4.2,actimeo=120 TOOLS=bash4'
)
export CERULEAN_TEST_URL=slurm+ssh://site CERULEAN_TEST_SSH_CONFIG=${TESTBED_DIR:-/var/tmp/testbed}/site/ssh_config
trap 'tests/testbed/site.sh down' EXIT

failed=()
for number in ${ROWS:-$(seq "${#rows[@]}")}; do
    read -ra settings <<<"${rows[number - 1]}"
    echo "Site $number: ${settings[*]}"
    env "${settings[@]}" tests/testbed/site.sh up
    ssh -n -F "$CERULEAN_TEST_SSH_CONFIG" site 'echo "$(sinfo --version), bash $BASH_VERSION"'
    env "${settings[@]}" "$@" tests/schedulers/contract tests/site || failed+=("$number")
done
((${#failed[@]} == 0)) || { echo "Tests failed on site ${failed[*]}." >&2 && exit 1; }
