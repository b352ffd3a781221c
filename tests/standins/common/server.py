"""One user's jobs, kept in a file under a lock."""

import fcntl
import marshal
import os

ROOT = __file__.rsplit("/", 4)[0]
SPOOL = f"{ROOT}/spool/{os.getuid()}"
HOST = "vm"
CORES = 16
DELETED = 271


class Refusal(Exception):
    """A command's exit code and its text for the standard error."""


def take_job_number():
    with open(f"{ROOT}/next_job_number", "r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        number = int(file.read())
        file.seek(0)
        file.write(str(number + 1))
    return number


class Transaction:
    """The base of each stand-in's `Server`, which adds `forget_old_jobs`, `startable`, `started` and `finish`.

    Jobs and arrays are dictionaries, keyed by the names of qstat's fields where there is one.
    """

    def __enter__(self):
        try:  # noqa: SIM105 - importing contextlib would slow every command
            os.mkdir(SPOOL, 0o700)
        except FileExistsError:
            pass
        self.lock = os.open(SPOOL, os.O_RDONLY)
        fcntl.flock(self.lock, fcntl.LOCK_EX)
        with open(f"{ROOT}/settings") as file:
            self.settings = {name: int(value) for name, value in map(str.split, file)}
        self.jobs, self.arrays, self.mom = {}, {}, None
        if os.path.exists(f"{SPOOL}/state"):
            with open(f"{SPOOL}/state", "rb") as file:
                self.jobs, self.arrays, self.mom = marshal.loads(file.read())
        self.forget_old_jobs()
        return self

    def __exit__(self, *_):
        os.close(self.lock)

    def save(self):
        with open(f"{SPOOL}/state.new", "wb") as file:
            file.write(marshal.dumps((self.jobs, self.arrays, self.mom)))
        os.replace(f"{SPOOL}/state.new", f"{SPOOL}/state")

    def commit(self):
        """Save the change and have the node act on it."""
        import signal

        if self.mom:
            os.kill(self.mom, signal.SIGURG)
        elif any(self.startable()):
            program = f"{ROOT}/bin/pbs_mom"
            log = os.O_WRONLY | os.O_CREAT | os.O_APPEND
            streams = [(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_RDWR, 0) for n in (0, 1)]
            streams.append((os.POSIX_SPAWN_OPEN, 2, f"{ROOT}/spool/mom-{os.getuid()}.log", log, 0o600))
            blocked = (signal.SIGCHLD, signal.SIGURG)
            self.mom = os.posix_spawn(program, [program], {}, file_actions=streams, setsid=True, setsigmask=blocked)
        self.save()
