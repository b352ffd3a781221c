# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# Measuring what the command uses, from Linux's /proc. Times are in hundredths of a second, and memory in KiB.
#
# The kernel adds up the CPU time of all processes that were waited for, and keeps the peak memory of the largest.
# Samples give the rest: the memory of several processes together, the time of orphans, and the usage of a job that is
# killed outright.

cr_wall_base=0 cr_cpu_base=0 cr_cpu=''
# The sum of the resident sizes at the last exact count, the peak so far, and how far the job's work has spread.
cr_counted=0 cr_peak=0 cr_spread=-
# The processes of the last sample, and when that was. The CPU time of those that have ended with nobody waiting for
# them, as far as it was sampled, and the most that they can have used besides.
cr_processes='' cr_sampled_at=0 cr_orphaned=0 cr_doubt=0

# Sets $cr_wall to the time since cr_begin_measuring.
cr_read_wall() {
    local uptime
    read -r uptime _ 2>/dev/null </proc/uptime || uptime=$SECONDS.00
    cr_wall=$((10#${uptime/./} - cr_wall_base))
}

# Sets $cr_cpu to the CPU time of the processes that the wrapper has waited for. It stays empty without /proc.
cr_read_cpu() {
    local stat fields
    read -r stat 2>/dev/null </proc/$$/stat || return
    # shellcheck disable=SC2206
    fields=(${stat##*) })
    cr_cpu=$((fields[13] + fields[14] - cr_cpu_base))
}

cr_begin_measuring() {
    cr_read_wall
    cr_read_cpu
    cr_wall_base=$cr_wall cr_cpu_base=${cr_cpu:-0} cr_seconds_before=$SECONDS
}

# cr_sample looks at the job's processes, and updates the figures. It fails if a busy one ends meanwhile, as that could
# count twice.
# Pages that processes share must count once. That takes the kernel some time, so it is done only when their resident
# sizes have grown beyond $cr_counted. A child with just its parent's sizes is left out, as after vfork it has the very
# same memory. No share counts for more than its process still holds afterwards, as one that ends meanwhile leaves its
# pages to the others.
cr_sample() {
    local found cpu memory spread lost busy
    found=$(exec awk -v wrapper=$$ -v group="${cr_child:-$$}" -v monitor="${cr_monitor-}" -v counted="$cr_counted" \
        -v step="$cr_step_pattern" -v before="$cr_processes" '
        function read_stat(file,    line, word, pid) {
            if ((getline line < file) > 0 && match(line, /\(.*\) /)) {
                pid = substr(line, 1, RSTART - 2)
                name[pid] = substr(line, RSTART + 1, RLENGTH - 3)
                split(substr(line, RSTART + RLENGTH), word, " ")
                state[pid] = word[1]; parent[pid] = word[2]; leader[pid] = word[3]; pages[pid] = word[21] " " word[22]
                own[pid] = pid == wrapper ? 0 : word[12] + word[13]; reaped[pid] = word[14] + word[15]
            }
            close(file)
            return pid
        }
        function read_sizes(file,    line, word) {
            split("", size)
            while ((getline line < file) > 0) { split(line, word, " "); size[word[1]] = word[2] + 0 }
            close(file)
        }
        function starts_step(pid,    file, line) {
            if (step == "" || name[pid] != "slurmstepd") return 0
            getline line < (file = "/proc/" pid "/cmdline")
            close(file)
            if (line ~ step) return has_steps = 1
        }
        function is_ours(pid) {
            if (pid == monitor || pid == self || !(pid in name)) return 0
            if (!(pid in ours)) {
                ours[pid] = 0
                ours[pid] = pid == wrapper || leader[pid] == group || is_ours(parent[pid]) || starts_step(parent[pid])
            }
            return ours[pid]
        }
        function count_lost(    count, entries, i, part) {
            count = split(before, entries, ",")
            for (i = 1; i <= count; i++) {
                if (split(entries[i], part, ":") != 4) continue
                if (is_ours(part[1])) lost -= reaped[part[1]] - part[3]
                else { lost += part[2] + part[3]; busy += part[4] == "R" }
            }
            if (lost < 10) lost = busy = 0
        }
        function is_steady(    pid, earlier, change) {
            for (pid in resident) {
                earlier = reaped[pid]
                read_stat("/proc/" pid "/stat")
                change += reaped[pid] - earlier
            }
            return change < 10
        }
        BEGIN {
            self = read_stat("/proc/self/stat")
            if (monitor == "") monitor = parent[self]
            for (i = 1; i < ARGC; i++) pids[i] = read_stat(ARGV[i])
            for (i = 1; i < ARGC; i++) {
                if (!is_ours(pid = pids[i])) continue
                cpu += own[pid] + reaped[pid]
                now = now sprintf("%s:%.0f:%.0f:%s,", pid, own[pid], reaped[pid], state[pid])
                if (name[pid] ~ /^(srun|pbsdsh|qrsh|docker)$/) has_starter = 1
                if (state[pid] == "Z" || (pid != wrapper && pages[pid] == pages[parent[pid]])) continue
                read_sizes("/proc/" pid "/status")
                total += resident[pid] = size["VmRSS:"]
                if (memory < size["VmHWM:"]) memory = size["VmHWM:"]
            }
            count_lost()
            if (!is_steady()) exit 1
            if (total > 1.05 * counted && total > 1.1 * memory) {
                for (pid in resident) {
                    read_sizes("/proc/" pid "/smaps_rollup")
                    share[pid] = ("Pss:" in size) ? size["Pss:"] : resident[pid]
                }
                for (pid in resident) {
                    read_sizes("/proc/" pid "/status")
                    together += (share[pid] < size["VmRSS:"]) ? share[pid] : size["VmRSS:"]
                }
                if (memory < together) memory = together
                counted = total
            }
            spread = has_steps ? "steps" : has_starter ? "unseen" : "-"
            printf "%.0f %.0f %.0f %s %.0f %d %s", cpu, memory, counted, spread, lost, busy, now
        }' /proc/[0-9]*/stat 2>/dev/null) || return
    # shellcheck disable=SC2086
    set -- $found
    cpu=$1 memory=$2 cr_counted=$3 spread=$4 lost=$5 busy=$6 cr_processes=$7
    cr_cpu=$((cpu - cr_cpu_base)) cr_orphaned=$((cr_orphaned + lost))
    cr_doubt=$((cr_doubt + busy * (cr_wall - cr_sampled_at))) cr_sampled_at=$cr_wall
    ((memory <= cr_peak)) || cr_peak=$memory
    [[ $cr_spread == steps || $spread == - ]] || cr_spread=$spread
}

# cr_note_usage KIND adds a line with the figures so far.
cr_note_usage() {
    local kind=$1
    cr_clock
    cr_append "$cr_events" "$kind $cr_now $cr_wall ${cr_cpu:--} $cr_peak $cr_spread $cr_orphaned $cr_doubt" 2>/dev/null
}

# cr_has_grown NOW BEFORE LEAST succeeds if a figure has grown by a twentieth, and by at least LEAST.
cr_has_grown() {
    local now=$1 before=$2 least=$3
    ((now - before >= least && now - before >= before / 20))
}

# Takes a sample, and notes it if a figure has grown. So an idle job writes nothing, and a busy week about 250 lines.
cr_sample_and_note() {
    local spread=$cr_spread
    cr_read_wall
    # Processes can stop sharing pages without growing, so those are counted afresh now and then.
    if cr_has_grown "$cr_wall" "${cr_recounted_at:=0}" 200; then cr_counted=0 cr_recounted_at=$cr_wall; fi
    [[ $cr_cpu ]] && cr_sample || return
    cr_has_grown "$cr_cpu" "${cr_noted_cpu:=0}" 100 || cr_has_grown "$cr_peak" "${cr_noted_peak:=0}" 8192 ||
        cr_has_grown "$cr_orphaned" "${cr_noted_orphaned:=0}" 10 || [[ $cr_spread != "$spread" ]] || return
    cr_noted_cpu=$cr_cpu cr_noted_peak=$cr_peak cr_noted_orphaned=$cr_orphaned
    # The command may have ended during the sample, and a client may have read its figures already.
    [[ $(<"$cr_events") == *$'\nused '* ]] || cr_note_usage sample
}

# Takes the figures of a command that has just ended. What it has left running is not in the kernel's sum yet.
cr_end_measuring() {
    cr_read_wall
    cr_read_cpu || return
    if [[ $cr_child ]] && kill -0 -- "-$cr_child" 2>/dev/null; then cr_sample; fi
}

# cr_finish CODE ends job.sh. Bash cannot ask the kernel for the peak memory of the processes that it has waited for,
# so the system's perl takes its place to note that, if there is one. The last two arguments are what `ps` is to show.
cr_finish() {
    local code=$1 getrusage=''
    # $HOSTTYPE would not do, as LSF and tcsh put their own into the environment.
    case ${BASH_VERSINFO[5]} in
    x86_64-*linux*) getrusage=98 ;;
    aarch64-*linux* | riscv64-*linux*) getrusage=165 ;;
    powerpc64*-*linux* | s390x-*linux*) getrusage=77 ;;
    esac
    if [[ $cr_cpu && $getrusage && -x /usr/bin/perl ]]; then
        shopt -s execfail
        # shellcheck disable=SC2086
        trap '' $cr_signals
        # shellcheck disable=SC2016
        exec -c /usr/bin/perl -e '($call, $log, $code) = @ARGV; $usage = "\0" x 256;
            syscall($call + 0, -1, $usage) == 0 and open LOG, ">>", $log
                and printf LOG "\npeak %d %d .\n", time, (unpack "q5", $usage)[4];
            exit $code' "$getrusage" "$cr_events" "$code" "$cr_root/jobs/$cr_tag/job.sh" "$cr_task"
    fi
    exit "$code"
}
