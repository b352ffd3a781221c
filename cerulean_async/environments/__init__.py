"""Python environments on a cluster, built once for each set of requirements.

`requirements.py` reads what the user asks for, and `versions.py` adds the versions that are installed here.
`building.py` drives a build, with `folder.py` for the lock, `interpreter.py` for the cluster's Python, and
`fetching.py` for wheels that must come from this machine.
"""

from cerulean_async.environments.building import (
    check_nodes_can_use_environments,
    ensure_environment,
    python_environment,
)
from cerulean_async.environments.lazy import LazyEnvironment
from cerulean_async.environments.requirements import Requirements, read_requirements

__all__ = [
    "LazyEnvironment",
    "Requirements",
    "check_nodes_can_use_environments",
    "ensure_environment",
    "python_environment",
    "read_requirements",
]
