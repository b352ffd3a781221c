"""What the schedulers have in common that all call their commands qsub, qstat and qdel."""

import re

from cerulean_async.errors import SetupError
from cerulean_async.schedulers.dialects import Dialect, Reply

# Grid Engine does not know the option, but begins its complaint with its version.
VERSION_COMMAND = "qstat --version"

# For each scheduler: a pattern for its version in the reply, and the advice to a user who expected another.
_SCHEDULERS = {
    "Torque": (r"^[Vv]ersion: (\S+)", "use torque in the URL"),
    "PBS Pro or OpenPBS": (r"^pbs_version = (\S+)", "that scheduler is not supported"),
    "Grid Engine": (r"^(?:[SUA]?GE|OGS/GE|OCS|GCS) (\d\S*)", "use gridengine in the URL"),
}


class QsubDialect(Dialect):
    """The base of their dialects. It keeps one of them from being taken for another."""

    commands = ("qsub", "qstat", "qdel", "timeout")
    names_files_in_folders = True
    cancel_program = "qdel"

    def read_version(self, reply: Reply) -> str:
        """Return the version in the reply to `VERSION_COMMAND`. Raise if it is too old, or another scheduler's."""
        for title, (pattern, advice) in _SCHEDULERS.items():
            if match := re.search(pattern, f"{reply.stdout}\n{reply.stderr}", re.MULTILINE):
                if title != self.title:
                    raise SetupError(f"qstat belongs to {title} {match[1]}, not to {self.title}; {advice}")
                self.check_version(match[1])
                return match[1]
        if reply.exit_code and "SGE_ROOT" not in reply.stderr:
            raise reply.unusable("qstat")
        raise SetupError(
            f"qstat does not answer as that of {self.title} does ({reply.words}); check the URL and the prefix"
        )
