"""Stand-ins for the commands of Torque and of OpenPBS. They really run jobs, with no daemon and no need for root.

Each has one node, `vm`. Each user has the node's 16 cores, and sees and counts only their own jobs. They enforce
walltime promptly, and no other limit. They send no mail.
"""

import functools
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.standins import pbs, torque

KINDS = {"torque": torque, "pbs": pbs}
PYTHON = "/usr/bin/python3"


def install(kind: str, directory: Path, **settings: int) -> str:
    """Set up a cluster in `directory`, whose parents its users must be able to enter. Return the shell prefix."""
    directory = directory.absolute()
    for name, bytecode in _compiled_modules(kind).items():
        module = directory / "lib" / "standins" / name
        module.parent.mkdir(parents=True, exist_ok=True)
        module.write_bytes(bytecode)
    settings = KINDS[kind].DEFAULTS | settings
    (directory / "settings").write_text("".join(f"{name} {value:d}\n" for name, value in settings.items()))
    # Jobs skip their user's own profile: it can be slow, and one killed halfway can leave a lock behind (pyenv's does).
    (directory / ".profile").write_text("HOME=$REAL_HOME\nunset REAL_HOME\n")
    (directory / "bin").mkdir()
    for name in (*KINDS[kind].PROGRAMS, "pbs_mom"):
        (directory / "bin" / name).write_text(
            f"#!{PYTHON} -IS\nimport sys\nsys.path.append({str(directory / 'lib')!r})\n"
            f"from standins.{kind}.commands import main\nsys.exit(main({name!r}, sys.argv[1:]))\n"
        )
    for path in (directory, *directory.rglob("*")):
        path.chmod(0o755)
    (directory / "spool").mkdir()
    (directory / "spool").chmod(0o1777)
    (directory / "next_job_number").write_text("0")
    (directory / "next_job_number").chmod(0o666)
    return f"export PATH={shlex.quote(str(directory / 'bin'))}:$PATH;"


@functools.cache
def _compiled_modules(kind: str) -> dict[Path, bytes]:
    """Bytecode for PYTHON, by file name. Other users cannot cache any, and would compile it for each command."""
    source = Path(__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        for package in ("common", kind):
            shutil.copytree(source / package, Path(folder, package), ignore=shutil.ignore_patterns("__*"))
        subprocess.run([PYTHON, "-IS", "-m", "compileall", "-q", "-b", "-d", source, folder], check=True)
        return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.pyc")}


def uninstall(directory: Path) -> None:
    """Remove the cluster. Its node notices within half a second, kills the jobs that still run, and exits."""
    shutil.rmtree(directory.rename(f"{directory}.removed"))  # renamed, so that the node writes nothing more into it


def server_down(directory: Path) -> None:
    """Make every command fail to connect. Jobs go on running."""
    (directory / "down").touch()


def server_up(directory: Path) -> None:
    (directory / "down").unlink(missing_ok=True)
