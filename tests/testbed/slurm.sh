#!/bin/bash
# A real two-node Slurm cluster on this host, for tests. Run as root on Debian 12.
#
#   slurm.sh up [--accounting] | down
#
# Nodes:       n1, n2, each with 16 pretend CPUs, 4000 MB and 2 pretend GPUs.
# Partitions:  batch (default), short (1 minute at most), parked (never starts a job).
# --accounting adds a private MariaDB and slurmdbd; without it sacct is disabled.
# MIN_JOB_AGE  is how many seconds slurmctld remembers a finished job (default 300).
# INSTANCE     from 1 to 9 gives a private cluster beside the main one, in slurm-N, with nodes iNn1 and iNn2.
#              Its users export SLURM_CONF, as `. slurm-N/env.sh` does.
#
# State lives in ${TESTBED_DIR:-/var/tmp/testbed}/slurm, and /etc/slurm/slurm.conf
# links to it. `up` leaves a healthy cluster with the same settings alone; otherwise
# it builds a new one, with no history and job ids from 1. `down` cancels all jobs.
# The daemons bind to the address of the host's own name, normally a loopback one.
set -euo pipefail
# shellcheck source=tests/testbed/common.sh
. "$(dirname "$0")/common.sh"

dir=${TESTBED_DIR:-/var/tmp/testbed}/slurm${INSTANCE:+-$INSTANCE}
n=${INSTANCE:+i$INSTANCE}n # Control groups are named after the nodes, so no two clusters may share a name.
port=$((16800 + 100 * ${INSTANCE:-0}))
host=$(hostname -s)
export SLURM_CONF=$dir/slurm.conf
wait_seconds=30

# Prints a daemon's pid. Fails if the daemon is gone, or its pid now belongs to another program.
pid_of() {
    local pid
    pid=$(cat "$dir/run/$1.pid" 2>/dev/null) && grep -qsa "${1%-*}" "/proc/$pid/cmdline" && echo "$pid"
}
running() { pid_of "$1" >/dev/null; }
exited() { ! grep -qs '^State:[[:space:]]*[^Z[:space:]]' "/proc/$1"/task/*/status; }
no_active_jobs() { [[ -z $(squeue -h -t running,completing,suspended) ]]; }
nodes_ready() { [[ $(sinfo -hN -p batch -o %t | grep -cxE 'idle|mix|alloc') == 2 ]]; }

slurm_conf() {
    cat <<END
ClusterName=testbed${INSTANCE:-}
SlurmctldPort=$((port + 17))
SlurmctldHost=$host
SlurmUser=root
# A requeued job may not restart until cred_expire seconds (default 120) have passed.
AuthInfo=socket=$dir/run/munge.sock,cred_expire=15
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
TmpFS=$dir/tmp/%n
SlurmctldPidFile=$dir/run/slurmctld.pid
SlurmdPidFile=$dir/run/slurmd-%n.pid
SlurmctldLogFile=$dir/log/slurmctld.log
SlurmdLogFile=$dir/log/slurmd-%n.log
MailProg=/bin/true
SlurmdParameters=config_overrides
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=200
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
MaxArraySize=20001
MaxJobCount=100000
MinJobAge=${MIN_JOB_AGE:-300}
KillWait=5
JobAcctGatherType=jobacct_gather/linux
GresTypes=gpu
NodeName=DEFAULT CPUs=16 RealMemory=4000 Gres=gpu:2
NodeName=${n}1 NodeHostname=$host Port=$((port + 21))
NodeName=${n}2 NodeHostname=$host Port=$((port + 22))
PartitionName=batch Nodes=${n}[1-2] Default=YES
PartitionName=short Nodes=${n}[1-2] MaxTime=1
PartitionName=parked Nodes=${n}[1-2] State=DOWN
END
    # Slurm 22.05 needs systemd for cgroup v2, so without v1 it polls memory use instead.
    if [[ -w /sys/fs/cgroup/memory/tasks && -w /sys/fs/cgroup/freezer/tasks ]]; then
        printf '%s\n' ProctrackType=proctrack/cgroup TaskPlugin=task/cgroup
    else
        printf '%s\n' ProctrackType=proctrack/linuxproc JobAcctGatherParams=OverMemoryKill \
            JobAcctGatherFrequency=1
    fi
    if $accounting; then
        printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd "AccountingStorageHost=$host" \
            "AccountingStoragePort=$((port + 19))" \
            "AccountingStoragePass=$dir/run/munge.sock" AccountingStoreFlags=job_comment
    fi
}

start_accounting() {
    local db=(--no-defaults "--datadir=$dir/db" --user=mysql --innodb-log-file-size=16M)
    local password
    password=$(mcookie)
    install -d -o mysql -m 700 "$dir/db"
    mariadb-install-db "${db[@]}" --skip-test-db &>"$dir/log/mariadbd.log"
    setsid mariadbd "${db[@]}" --bind-address=127.0.0.1 --port=$((port + 33)) --socket="$dir/db/sock" \
        </dev/null &>>"$dir/log/mariadbd.log" &
    echo $! >"$dir/run/mariadbd.pid"
    wait_for mariadb -S "$dir/db/sock" -e 'SELECT 1' || die "MariaDB did not start; see $dir/log"
    mariadb -S "$dir/db/sock" <<<"GRANT ALL ON slurm_acct_db.* TO slurm@localhost IDENTIFIED BY '$password'"

    install -m 600 /dev/stdin "$dir/slurmdbd.conf" <<END
DbdHost=$host
DbdPort=$((port + 19))
SlurmUser=root
AuthInfo=socket=$dir/run/munge.sock
CommunicationParameters=NoInAddrAny
PidFile=$dir/run/slurmdbd.pid
LogFile=$dir/log/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StoragePort=$((port + 33))
StorageUser=slurm
StoragePass=$password
END
    slurmdbd
    wait_for sacctmgr -n list cluster || die "slurmdbd did not start; see $dir/log"
}

up() {
    need munge slurm-wlm openmpi-bin libopenmpi-dev libpmix-dev
    if $accounting; then need slurmdbd mariadb-server; fi
    [[ -L /etc/slurm/slurm.conf || ! -e /etc/slurm/slurm.conf ]] ||
        die "/etc/slurm/slurm.conf belongs to another installation; not replacing it"

    local daemon node healthy=true daemons=(munged slurmctld "slurmd-${n}1" "slurmd-${n}2")
    if $accounting; then daemons+=(mariadbd slurmdbd); fi
    for daemon in "${daemons[@]}"; do running "$daemon" || healthy=false; done
    if $healthy && slurm_conf | cmp -s - "$SLURM_CONF" && nodes_ready; then return; fi

    down
    rm -rf "$dir"
    mkdir -p "$dir"/{run,log,state,"spool/$n"{1,2},dev}
    install -d -m 1777 "$dir/tmp/$n"{1,2}
    slurm_conf >"$SLURM_CONF"
    echo "export SLURM_CONF=$SLURM_CONF" >"$dir/env.sh"
    [[ ${INSTANCE:-} ]] || ln -sfn "$SLURM_CONF" /etc/slurm/slurm.conf
    printf '%s\n' CgroupPlugin=cgroup/v1 ConstrainRAMSpace=yes ConstrainSwapSpace=yes >"$dir/cgroup.conf"
    ln -s /dev/null "$dir/dev/gpu0"
    ln -s /dev/zero "$dir/dev/gpu1"
    echo "Name=gpu File=$dir/dev/gpu[0-1]" >"$dir/gres.conf"

    mungekey --create --keyfile="$dir/munge.key"
    munged --key-file="$dir/munge.key" --socket="$dir/run/munge.sock" --pid-file="$dir/run/munged.pid" \
        --seed-file="$dir/run/munge.seed" --log-file="$dir/log/munged.log"
    if $accounting; then start_accounting; fi
    slurmctld
    for node in "$n"{1,2}; do slurmd -N "$node"; done
    wait_for nodes_ready || die "the nodes did not come up; see $dir/log"
}

down() {
    local daemon partition pid
    if running slurmctld; then
        for partition in parked short batch; do scancel --quiet --partition="$partition" || true; done
        wait_for no_active_jobs || echo "some jobs are still running" >&2
    fi
    for daemon in "slurmd-$n"{1,2} slurmctld slurmdbd mariadbd munged; do
        pid=$(pid_of "$daemon") || continue
        kill "$pid"
        wait_for exited "$pid" || kill -KILL "$pid"
    done
}

umask 022
case $* in
    up) accounting=false; up ;;
    "up --accounting") accounting=true; up ;;
    down) down ;;
    *) echo "usage: $0 up [--accounting] | down" >&2; exit 2 ;;
esac
