"""Torque, PBS Pro and Grid Engine all call their commands qsub, qstat and qdel."""

import re

from cerulean_async.errors import SetupError
from cerulean_async.schedulers.dialects.base import Reply

# Grid Engine does not know the option, but begins its complaint with its version.
VERSION_COMMAND = "qstat --version"

_KINDS = {
    "Torque": (r"^[Vv]ersion: (\S+)", "use torque in the URL"),
    "PBS Pro or OpenPBS": (r"^pbs_version = (\S+)", "that scheduler is not supported"),
    "Grid Engine": (r"^(?:[SUA]?GE|OGS/GE|OCS|GCS) (\d\S*)", "use gridengine in the URL"),
}


def version_of(expected: str, reply: Reply) -> str:
    for kind, (pattern, advice) in _KINDS.items():
        if match := re.search(pattern, f"{reply.stdout}\n{reply.stderr}", re.MULTILINE):
            if kind != expected:
                raise SetupError(f"qstat belongs to {kind} {match[1]}, not to {expected}; {advice}")
            return match[1]
    if reply.exit_code and "SGE_ROOT" not in reply.stderr:
        raise reply.unusable("qstat")
    raise SetupError(f"qstat does not answer as that of {expected} does ({reply.words}); check the URL and the prefix")
