"""The scheduler and the node in one process, which lives only as long as a job runs."""

import contextlib
import os
import pwd
import shutil
import signal
import time

from .server import CORES, DELETED, HOST, ROOT, SPOOL

WAKE_ON = {signal.SIGCHLD, signal.SIGURG}
START_FAILED, SHELL_MISSING = -2, 254
GRACE = 0.05
STREAMS = {"n": ("OU", "ER"), "oe": ("OU", "OU"), "eo": ("ER", "ER")}  # by Join_Path, the files for output and errors
SIGNALS = (
    *("HUP", "INT", "QUIT", "ILL", "TRAP", "IOT", "ABRT", "FPE", "KILL", "BUS", "SEGV", "PIPE", "ALRM", "TERM", "URG"),
    *("STOP", "TSTP", "CONT", "CHLD", "CLD", "TTIN", "TTOU", "IO", "POLL", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH"),
    *("USR1", "USR2"),
)


class Node:
    """Each stand-in adds what differs.

    That is its `server`, the exit status for `out_of_time`, `mark_started`, the `processes` in a job's node file, its
    `variables`, and the `destination` of its output.
    """

    kill_delay = GRACE
    """The seconds from TERM to KILL."""

    def __init__(self):
        self.stopping = {}

    def run(self):
        os.chdir("/")
        os.closerange(3, 1024)
        os.umask(0o077)
        sessions = {}
        try:
            while os.path.isdir(SPOOL) and self.take_turn(sessions):
                signal.sigtimedwait(WAKE_ON, GRACE if self.stopping else 0.5)
        finally:
            signal_sessions(sessions, signal.SIGKILL)

    def take_turn(self, sessions):
        with self.server() as server:
            running = {pid: server.jobs[id_] for pid, id_ in sessions.items()}
            ended = self.collect(running)
            for pid, exit_status in ended.items():
                job = running.pop(pid)
                del sessions[pid]
                if exit_status != START_FAILED:
                    self.deliver(job)
                job["comp_time"] = int(time.time())
                server.finish(job, exit_status)
            free = sorted(set(range(CORES)).difference(*(job["cores"] for job in running.values())))
            while job := next((job for job in server.startable() if job["ppn"] <= len(free)), None):
                cores, free = free[: job["ppn"]], free[job["ppn"] :]
                job["session"] = self.start(job, cores)
                sessions[job["session"]] = job["Job_Id"]
                server.started(job)
            if not sessions:
                server.mom = None
            if ended or len(sessions) != len(running) or not sessions:
                server.save()
        return bool(sessions)

    def collect(self, running):
        """End the jobs that are over, deleted or out of time, and return their exit statuses by process id."""
        ended = {}
        for pid, job in running.items():
            reaped, status = (0, 0) if pid in self.stopping else os.waitpid(pid, os.WNOHANG)
            used = time.time() - job["started"]
            if reaped:
                code = os.waitstatus_to_exitcode(status)
                launched = os.path.exists(spooled(job, STREAMS[job["Join_Path"]][0]))
                ended[pid] = (code if code >= 0 else 256 - code) if launched else START_FAILED
            elif pid in self.stopping:
                exit_status, deadline = self.stopping[pid]
                if time.time() > deadline or not set(processes_in([pid])) - {pid}:
                    os.kill(pid, signal.SIGKILL)  # it may not have its session yet
                    os.waitpid(pid, 0)
                    ended[pid] = exit_status
                    del self.stopping[pid]
            elif job.get("deleted"):
                self.stop(pid, DELETED)
            elif job["walltime"] and used > job["walltime"]:
                with open(spooled(job, STREAMS[job["Join_Path"]][1]), "a") as file:
                    file.write(f"=>> PBS: job killed: walltime {int(used) + 1} exceeded limit {job['walltime']}\n")
                self.stop(pid, self.out_of_time)
        signal_sessions(ended, signal.SIGKILL)
        return ended

    def stop(self, session, exit_status):
        signal_sessions([session], signal.SIGTERM)
        self.stopping[session] = exit_status, time.time() + self.kill_delay

    def start(self, job, cores):
        now = time.time()
        job.update(job_state="R", cores=cores, started=now, start_time=int(now))
        self.mark_started(job)
        if pid := os.fork():
            return pid
        try:
            self.become(job)
        finally:
            os._exit(SHELL_MISSING)

    def become(self, job):
        """Turn into a login shell that reads the script's path from a pipe, and so runs the script as its child."""
        os.setsid()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)
        user = pwd.getpwuid(os.getuid())
        os.chdir(job["directory"] or user.pw_dir)
        for descriptor, suffix in enumerate(STREAMS[job["Join_Path"]], 1):
            os.dup2(os.open(spooled(job, suffix), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), descriptor)
        with open(spooled(job, "nodes"), "w") as file:
            file.write(f"{HOST}\n" * self.processes(job))
        reader, writer = os.pipe()
        path = "'" + job["script"].replace("'", "'\\''") + "'"
        os.write(writer, os.fsencode(f"{path} {job['arguments']}\n"))  # so the shell takes the text of -F for code
        os.close(writer)
        os.dup2(reader, 0)
        shell = job["shell"] or user.pw_shell
        environment = {
            "PATH": "/bin:/usr/bin",
            **job["variables"],
            "HOME": ROOT,  # whose .profile puts the real one back
            "REAL_HOME": user.pw_dir,
            "LOGNAME": user.pw_name,
            "USER": user.pw_name,
            "SHELL": shell,
            "ENVIRONMENT": "BATCH",
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "PBS_JOBID": job["Job_Id"],
            "PBS_JOBNAME": job["Job_Name"],
            "PBS_JOBCOOKIE": os.urandom(16).hex().upper(),
            "PBS_MOMPORT": 15003,
            "PBS_NODEFILE": spooled(job, "nodes"),
            "PBS_NODENUM": 0,
            "PBS_QUEUE": job["queue"],
            "PBS_TASKNUM": 1,
            **self.variables(job, user.pw_dir),
        }
        with contextlib.suppress(OSError):
            os.execve(
                shell, ["-" + os.path.basename(shell)], {k: str(v) for k, v in environment.items() if v is not None}
            )
        os.write(2, f"PBS: exec of shell '{shell}' failed\n".encode())

    def deliver(self, job):
        for suffix, field in (("OU", "Output_Path"), ("ER", "Error_Path")):
            path = self.destination(job, job[field].partition(":")[2], suffix)
            with contextlib.suppress(OSError):  # output that cannot be delivered does not change the job's status
                shutil.copyfile(spooled(job, suffix), path)
                os.remove(spooled(job, suffix))


def processes_in(sessions):
    for pid in map(int, filter(str.isdigit, os.listdir("/proc") if sessions else ())):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(pid) in sessions:
                yield pid


def signal_sessions(sessions, number):
    for pid in processes_in(sessions):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def signal_number(name):
    if name.isdigit():
        return int(name) if int(name) < signal.NSIG else None
    name = name.upper().removeprefix("SIG")
    return getattr(signal, f"SIG{name}") if name in SIGNALS else {"NULL": 0}.get(name)


def signal_job(job, number):
    """Signal every process of the job, the login shell above the script too. TERM goes ahead of KILL."""
    if number == signal.SIGKILL:
        signal_sessions([job["session"]], signal.SIGTERM)
        time.sleep(GRACE)
    signal_sessions([job["session"]], number)


def spooled(job, suffix):
    return f"{SPOOL}/{job['Job_Id']}.{suffix}"
