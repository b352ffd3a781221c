#!/bin/bash
# A site of five hosts with their home folders on real NFS, for tests. Run as root on Debian 12, on x86-64.
#
#   site.sh up | down
#   site.sh reboot HOST | pause HOST | resume HOST
#   ssh -F /var/tmp/testbed/site/ssh_config site squeue
#
# Each host is a User-mode Linux kernel, so it has Linux's own NFS client, and its own caches, processes and clock.
# Hosts:       server (nfsd and slurmctld), login1, login2, node1, node2. The name `site` leads to each login node in turn.
#              The account exists only there, and root may log in too.
# Nodes:       node1, node2, each with 16 pretend CPUs and 4000 pretend MB. There is no accounting.
# Homes:       /home on every host. /var/cached-home is the same folder, mounted again with actimeo=120.
# Partitions:  batch (default), short (1 minute at most), parked (never starts a job).
# SUITE        is the Debian that the hosts run: trixie (default, Slurm 24.11), bullseye (20.11) or sid (the newest).
# NFS_OPTIONS  are those of the mount (default vers=3, which leaves all caching as Linux has it).
# TOOLS        may hold `bash4` (4.4 as /bin/bash; needs micromamba) and `busybox` (its applets first on the PATH).
# MIN_JOB_AGE  is how many seconds slurmctld remembers a finished job (default 300).
# INSTANCE     from 1 to 9 gives a private site beside the main one, in site-N, which borrows the main one's programs.
#
# State lives in ${TESTBED_DIR:-/var/tmp/testbed}/site. `up` leaves a healthy site with the same settings alone; otherwise
# it builds a new one, with empty homes and job ids from 1. The hosts' network is a namespace with no way out, and the
# ways in are six ports of 127.0.0.1, from 17600 + 10 * INSTANCE.
set -euo pipefail
# shellcheck source=tests/testbed/common.sh
. "$(dirname "$0")/common.sh"

# From Linux 6.16 on, it can catch system calls with seccomp, which is much quicker than ptrace. Only sid has that.
kernel_suite=sid
kernel_package='user-mode-linux'

main=${TESTBED_DIR:-/var/tmp/testbed}/site
dir=$main${INSTANCE:+-$INSTANCE}
suite=${SUITE:-trixie}
nfs_options=${NFS_OPTIONS:-vers=3}
hosts=(server login1 login2 node1 node2)
user=hpcuser
port=$((17600 + 10 * ${INSTANCE:-0}))
netns=testbed-site${INSTANCE:+-$INSTANCE}
subnet=10.77.0
kernel=$main/$kernel_package-$kernel_suite
image=$kernel/$suite.img # It holds the kernel's modules.
share=$dir/share # The hosts see it as /site.
wait_seconds=180

# Prints a process's pid. Fails if it is gone, or the pid now belongs to another program.
pid_of() {
    local pid
    pid=$(cat "$dir/run/$1.pid" 2>/dev/null) && grep -qsaF "$dir/" "/proc/$pid/cmdline" && echo "$pid"
}
running() { pid_of "$1" >/dev/null; }
stopped() { ! running "$1"; }
boot_is_over() { [[ -e $share/log/$1.ready ]] || stopped "$1"; }
on() { ssh -n -F "$dir/ssh_config" -o ConnectTimeout=20 "$@"; }
nodes_ready() { [[ $(on login1 sinfo -hN -p batch -o %t | grep -cxE 'idle|mix|alloc') == 2 ]]; }
settings() { echo "$suite $nfs_options ${TOOLS:-} ${MIN_JOB_AGE:-}" && cksum <"$0"; }

no_kernel() {
    die "The site's kernel, $kernel_package from Debian $kernel_suite, cannot be had or does not run here." \
        "Choose another at the top of $0."
}

install_kernel() {
    [[ -e $kernel/.complete ]] && return
    rm -rf "$kernel"
    trap no_kernel EXIT
    unpack "$kernel_suite" "$kernel" install "$kernel_package"
    local libs=$kernel/usr/lib/x86_64-linux-gnu
    patchelf --set-interpreter "$libs/ld-linux-x86-64.so.2" "$kernel/usr/bin/linux.uml"
    patchelf --force-rpath --set-rpath "$libs" "$kernel/usr/bin/linux.uml"
    "$kernel/usr/bin/linux.uml" --version >/dev/null
    trap - EXIT
    touch "$kernel/.complete"
}

# One read-only disk serves all hosts. No package's own scripts are run; `boot` does what is needed of them.
install_image() {
    [[ -e $image ]] && return
    local root=$dir/tree name python=()
    rm -rf "$root"
    mkdir -p "$root"/{usr/{bin,sbin,lib/modules,lib64},dev,proc,sys,run,tmp,home,root,site}
    for name in bin sbin lib lib64; do ln -s "usr/$name" "$root/$name"; done
    if [[ $suite == bullseye ]]; then python=(python3-minimal); fi
    unpack "$suite" "$root" install "${python[@]}" base-files base-passwd bash busybox coreutils dash diffutils \
        findutils grep gzip hostname iproute2 kmod libbz2-1.0 libc-bin libexpat1 mawk mount munge netbase \
        nfs-kernel-server openssh-server procps rpcbind sed slurm-client slurmctld slurmd tar util-linux
    # FunctionPool wants the client's version of Python, and Debian 12's does not run on Debian 11.
    if [[ $suite != bullseye ]]; then
        unpack bookworm "$root" download python3.11-minimal libpython3.11-{minimal,stdlib} libffi8
        ln -sf python3.11 "$root/usr/bin/python3"
    fi
    ln -sf mawk "$root/usr/bin/awk"
    for name in slurm{ctld,d,stepd}; do [[ -e $root/usr/sbin/$name ]] || ln -s "$name-wlm" "$root/usr/sbin/$name"; done
    cp -a "$kernel"/usr/lib/uml/modules/* "$root/usr/lib/modules/"
    ldconfig -r "$root"
    printf '%s\n' '#!/bin/dash' 'mount -t hostfs none /site && exec bash /site/boot' >"$root/init"
    chmod +x "$root/init"
    mke2fs -q -t ext4 -O ^has_journal -d "$root" "$image.new" 1500M >/dev/null
    mv "$image.new" "$image"
    rm -rf "$root"
}

# Process 1 of each host. The kernel's command line sets `host` and `address`.
# shellcheck disable=SC2154
boot() {
    set -ex
    export PATH=/usr/sbin:/usr/bin
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mkdir -p /dev/{pts,shm}
    mount -t devpts devpts /dev/pts
    ln -s /proc/self/fd /dev/fd
    local name number=0
    for name in stdin stdout stderr; do ln -s "fd/$((number++))" "/dev/$name"; done
    for name in /dev/shm /tmp; do mount -t tmpfs tmpfs "$name"; done
    mount -t tmpfs -o mode=755 tmpfs /run
    modprobe overlay
    for name in etc var ${tools:+usr}; do
        mkdir -p "/run/overlay/$name"/{upper,work}
        mount -t overlay -o "lowerdir=/$name,upperdir=/run/overlay/$name/upper,workdir=/run/overlay/$name/work" none "/$name"
    done
    cp -r /site/etc/. /etc/
    cp /usr/share/base-files/profile /etc/profile
    for name in passwd group; do cat "/usr/share/base-passwd/$name.master" >>"/etc/$name"; done
    ln -sfn /run /var/run
    mkdir -p /run/{sshd,munge,rpcbind,lock} /var/{lib,log}/munge /var/spool/slurm

    hostname "$host"
    ip link set lo up
    ip address add "$address/24" dev vec0
    ip link set vec0 up

    if [[ $tools == *bash4* ]]; then
        cp -a /site/bash4 /run/
        ln -sf /run/bash4/bin/bash /usr/bin/bash
    fi
    if [[ $tools == *busybox* ]]; then
        mkdir -p /usr/local/bin
        busybox --install -s /usr/local/bin
    fi

    munged --force --key-file=/etc/munge/munge.key
    if [[ $host == server ]]; then
        mount -o nobarrier /dev/ubdb /home
        install -d -m 700 -o "$user" -g "$user" "/home/$user"
        modprobe nfsd
        mount -t nfsd nfsd /proc/fs/nfsd
        mkdir -p /var/lib/nfs/{nfsdcld,rpc_pipefs} /run/rpc_pipefs
        mount -t rpc_pipefs none /run/rpc_pipefs
        mount --bind /run/rpc_pipefs /var/lib/nfs/rpc_pipefs
        touch /var/lib/nfs/{etab,rmtab}
        if command -v nfsdcld; then nfsdcld; fi # Without it, nfsd takes 30 seconds to start.
        rpcbind
        exportfs -a
        rpc.mountd
        rpc.nfsd --grace-time 10 8
        slurmctld
    else
        # With pNFS and delegations of folders, which few sites have, version 4.2 hangs in this kernel.
        mkdir -p /etc/modprobe.d
        printf 'blacklist %s\n' nfs_layout_flexfiles blocklayoutdriver >/etc/modprobe.d/pnfs.conf
        modprobe nfsv3
        modprobe nfsv4 directory_delegations=0
        until [[ -e /site/log/server.ready ]]; do sleep 1; done
        mount -t nfs -o "nolock,$nfs_options" server:/home /home
        mkdir /var/cached-home
        mount -t nfs -o "nolock,$nfs_options,actimeo=120,nosharecache" server:/home /var/cached-home
        if [[ $host == node* ]]; then slurmd; fi
    fi
    /usr/sbin/sshd -E "/site/log/sshd-$host.log"
    touch "/site/log/$host.ready"
    set +ex
    while true; do sleep 3600; done # Bash reaps orphans meanwhile.
}

slurm_conf() {
    cat <<END
ClusterName=site
SlurmctldHost=server
SlurmUser=root
# A requeued job may not restart until cred_expire seconds (default 120) have passed.
AuthInfo=cred_expire=15
StateSaveLocation=/var/spool/slurm
SlurmdSpoolDir=/var/spool/slurm
SlurmctldLogFile=/site/log/slurmctld.log
SlurmdLogFile=/site/log/slurmd-%n.log
MailProg=/bin/true
MpiDefault=none
SlurmdParameters=config_overrides
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory,CR_LLN
DefMemPerCPU=200
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
MaxArraySize=20001
MaxJobCount=100000
MinJobAge=${MIN_JOB_AGE:-300}
KillWait=5
ProctrackType=proctrack/linuxproc
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherParams=OverMemoryKill
JobAcctGatherFrequency=1
NodeName=node[1-2] CPUs=16 RealMemory=4000
PartitionName=batch Nodes=node[1-2] Default=YES
PartitionName=short Nodes=node[1-2] MaxTime=1
PartitionName=parked Nodes=node[1-2] State=DOWN
END
}

configure() {
    local etc=$share/etc key number
    rm -rf "$etc" "$share/log" "$dir/run"
    mkdir -p "$etc"/{ssh,slurm,munge} "$share/log" "$dir/run"
    { declare -p user nfs_options; printf 'tools=%q\n' "${TOOLS:-}"; declare -f boot; echo boot; } >"$share/boot"
    if [[ ${TOOLS:-} == *bash4* && ! -e $share/bash4/bin/bash ]]; then
        micromamba create -qy --always-copy -p "$share/bash4" -c conda-forge bash=4.4 >/dev/null
    fi

    printf '%s\n' "$user:*:4004:4004::/home/$user:/bin/bash" sshd:*:101:65534::/run/sshd:/bin/false \
        _rpc:*:102:65534::/run/rpcbind:/bin/false >"$etc/passwd"
    echo "$user:*:4004:" >"$etc/group"
    echo "127.0.0.1 localhost" >"$etc/hosts"
    printf '%s: files\n' passwd group hosts services protocols rpc >"$etc/nsswitch.conf"
    echo "/home $subnet.0/24(rw,sync,no_subtree_check,fsid=1)" >"$etc/exports"
    slurm_conf >"$etc/slurm/slurm.conf"
    if [[ $suite != bullseye ]]; then echo CgroupPlugin=disabled >"$etc/slurm/cgroup.conf"; fi
    (umask 077 && head -c 128 /dev/urandom >"$etc/munge/munge.key")

    for key in host_key id_ed25519; do
        [[ -f $dir/$key ]] || ssh-keygen -q -t ed25519 -N '' -C testbed -f "$dir/$key"
    done
    cp "$dir/host_key" "$etc/ssh/"
    cp "$dir/id_ed25519.pub" "$etc/ssh/authorized_keys"
    printf '%s\n' "HostKey /etc/ssh/host_key" "AuthorizedKeysFile /etc/ssh/authorized_keys" "UsePAM no" \
        "PasswordAuthentication no" "ChallengeResponseAuthentication no" "AcceptEnv LANG LC_*" \
        "Subsystem sftp /usr/lib/openssh/sftp-server" >"$etc/ssh/sshd_config"

    printf 'Host site\n    Port %s\n' "$port" >"$dir/ssh_config"
    echo "[127.0.0.1]:$port $(<"$dir/host_key.pub")" >"$dir/known_hosts"
    for number in {1..5}; do
        echo "$subnet.$number ${hosts[number - 1]}" >>"$etc/hosts"
        printf 'Host %s\n    Port %s\n' "${hosts[number - 1]}" $((port + number)) >>"$dir/ssh_config"
        echo "[127.0.0.1]:$((port + number)) $(<"$dir/host_key.pub")" >>"$dir/known_hosts"
    done
    cat >>"$dir/ssh_config" <<END
Host site ${hosts[*]}
    HostName 127.0.0.1
    User $user
    IdentityFile $dir/id_ed25519
    IdentitiesOnly yes
    UserKnownHostsFile $dir/known_hosts
    StrictHostKeyChecking yes
    BatchMode yes
END

    # `door N` joins its standard streams to the sshd of host N. Number 0 stands for the login node whose turn it is.
    cat >"$dir/run/door" <<END
#!/bin/bash
((\$1)) || set -- \$((2 + \$(flock $dir/run/turns sh -c 'echo >>$dir/run/turns; wc -l <$dir/run/turns') % 2))
exec ip netns exec $netns socat - TCP:$subnet.\$1:22,nodelay
END
    chmod +x "$dir/run/door"
}

# start NAME COMMAND... gives it a process group of its own, by which `down` ends it.
start() {
    setsid env --default-signal "${@:2}" </dev/null &>"$share/log/$1.log" &
    echo $! >"$dir/run/$1.pid"
}

# start_host NUMBER
start_host() {
    local name=${hosts[$1 - 1]} disk=()
    if [[ $name == server ]]; then disk=("ubdb=$dir/run/home.img"); fi
    rm -rf "$share/log/$name.ready" "${dir:?}/run/$name"
    start "$name" ip netns exec "$netns" "$kernel/usr/bin/linux.uml" mem=1G seccomp=auto "uml_dir=$dir/run" \
        "umid=$name" "ubdar=$image" "${disk[@]}" root=/dev/ubda ro init=/init "hostfs=$share" con=null con0=null,fd:1 \
        "vec0:transport=tap,ifname=$name,gro=1,mac=02:00:00:00:00:0$1" "host=$name" "address=$subnet.$1"
}

await_host() {
    wait_for boot_is_over "$1" || true
    [[ -e $share/log/$1.ready ]] || die "$1 did not start on $kernel_package from Debian $kernel_suite; see $share/log"
}

up() {
    local name number healthy=true
    [[ $(uname -m) == x86_64 ]] || die "The site needs an x86-64 machine."
    for name in "${hosts[@]}" door{0..5}; do running "$name" || healthy=false; done
    if $healthy && settings | cmp -s - "$dir/run/settings" && nodes_ready; then return; fi

    down
    need e2fsprogs iproute2 openssh-client patchelf socat
    install_kernel
    install_image
    configure
    mke2fs -q -t ext4 "$dir/run/home.img" 4G >/dev/null

    ip netns add "$netns"
    ip -n "$netns" link add name bridge0 up type bridge
    ip -n "$netns" address add "$subnet.254/24" dev bridge0
    for number in {1..5}; do
        name=${hosts[number - 1]}
        ip -n "$netns" tuntap add "$name" mode tap
        ip -n "$netns" link set "$name" master bridge0 up
        start_host "$number"
    done
    for number in {0..5}; do
        start "door$number" socat "TCP-LISTEN:$((port + number)),bind=127.0.0.1,reuseaddr,fork,nodelay,backlog=64" \
            "EXEC:$dir/run/door $number,nofork"
    done
    for name in "${hosts[@]}"; do await_host "$name"; done
    wait_for nodes_ready || die "the nodes did not come up; see $share/log"
    settings >"$dir/run/settings"
}

# signal SIGNAL NAME reaches all the processes of a host or a door.
signal() {
    local pid
    pid=$(pid_of "$2") && kill -s "$1" -- "-$pid"
}

# It gives no warning, as nothing on the hosts is kept.
stop() {
    if signal KILL "$1"; then wait_for stopped "$1"; fi
}

down() {
    local name
    for name in door{0..5} "${hosts[@]}"; do stop "$name"; done
    if [[ -e /run/netns/$netns && -d $dir/run ]]; then ip netns delete "$netns"; fi
}

# The host loses its processes and its caches, as in a power cut.
reboot() {
    local number
    for number in {1..5}; do
        [[ ${hosts[number - 1]} == "$1" ]] || continue
        stop "$1"
        start_host "$number"
        await_host "$1"
        return
    done
    die "There is no host $1."
}

umask 022
case ${1-}:$# in
up:1 | down:1 | reboot:2) "$@" ;;
pause:2) signal STOP "$2" ;;
resume:2) signal CONT "$2" ;;
*) echo "usage: $0 up | down | reboot HOST | pause HOST | resume HOST" >&2 && exit 2 ;;
esac
