"""Python environments on a cluster, built once for each set of requirements."""

from cerulean_async.environments.building import ensure_environment, python_environment
from cerulean_async.environments.requirements import Requirements, read_requirements

__all__ = ["Requirements", "ensure_environment", "python_environment", "read_requirements"]
