"""A stand-in for the commands of Torque 6.1.3 that really runs jobs, with no daemon and no need for root.

It has `qsub`, `qstat -x`, `qstat -Q -f`, `qdel`, `qhold`, `qrls`, `qsig`, `pbsnodes -x` and `qmgr -c 'list server'`,
and one node, `vm`. Each user has the node's 16 cores, and sees and counts only their own jobs. It enforces walltime
promptly, and no other limit. It sends no mail.
"""

import functools
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

PYTHON = "/usr/bin/python3"
PROGRAMS = ("qsub", "qstat", "qdel", "qhold", "qrls", "qsig", "pbsnodes", "qmgr", "pbs_mom")
MODULES = ("commands", "mom", "overview", "qsub", "server")


def install(
    directory: Path, *, keep_completed=300, max_job_array_size=None, max_user_queuable=None, idle_slot_limit=None
) -> str:
    """Set up a cluster in `directory`, whose parents its users must be able to enter. Return the shell prefix."""
    directory = directory.absolute()
    package = directory / "lib" / "torque"
    package.mkdir(parents=True)
    for name, bytecode in _compiled_modules().items():
        (package / name).write_bytes(bytecode)
    settings = {
        "keep_completed": keep_completed,
        "max_job_array_size": max_job_array_size,
        "max_user_queuable": max_user_queuable,
        "idle_slot_limit": idle_slot_limit,
    }
    (directory / "settings").write_text("".join(f"{k} {v}\n" for k, v in settings.items() if v is not None))
    # Jobs skip their user's own profile: it can be slow, and one killed halfway can leave a lock behind (pyenv's does).
    (directory / ".profile").write_text("HOME=$REAL_HOME\nunset REAL_HOME\n")
    (directory / "bin").mkdir()
    for name in PROGRAMS:
        (directory / "bin" / name).write_text(
            f"#!{PYTHON} -IS\nimport sys\nsys.path.append({str(package.parent)!r})\n"
            f"from torque.commands import main\nsys.exit(main({name!r}, sys.argv[1:]))\n"
        )
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755)
    (directory / "spool").mkdir()
    (directory / "spool").chmod(0o1777)
    (directory / "next_job_number").write_text("0")
    (directory / "next_job_number").chmod(0o666)
    return f"export PATH={shlex.quote(str(directory / 'bin'))}:$PATH;"


@functools.cache
def _compiled_modules() -> dict[str, bytes]:
    """Bytecode for PYTHON, by file name. Other users cannot cache any, and would compile it for each command."""
    source = Path(__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        for name in MODULES:
            shutil.copy(source / f"{name}.py", folder)
        subprocess.run([PYTHON, "-IS", "-m", "compileall", "-q", "-b", "-d", source, folder], check=True)
        return {path.name: path.read_bytes() for path in Path(folder).glob("*.pyc")}


def uninstall(directory: Path) -> None:
    """Remove the cluster. Its node notices within half a second, kills the jobs that still run, and exits."""
    shutil.rmtree(directory.rename(f"{directory}.removed"))  # renamed, so that the node writes nothing more into it


def server_down(directory: Path) -> None:
    """Make every command fail to connect. Jobs go on running."""
    (directory / "down").touch()


def server_up(directory: Path) -> None:
    (directory / "down").unlink(missing_ok=True)
