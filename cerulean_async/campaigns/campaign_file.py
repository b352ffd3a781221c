"""Read the top level of a campaign file: its `jobs`, `properties` and `clusters`."""

import os
from pathlib import Path
from typing import Any

import attrs

from cerulean_async.campaigns.config import documents, keys
from cerulean_async.campaigns.model import Cluster, Properties, Stage, to_clusters, to_properties, to_stages
from cerulean_async.errors import InvalidInputError


def read_campaign_file(path: Path) -> tuple[tuple[Stage, ...], Properties, dict[str, Cluster]]:
    """Return the file's stages, properties and clusters. It may name no clusters."""
    document = documents.read_document(path)
    with keys.errors_under(str(path), ": "):
        if isinstance(document, dict):  # Keys that start with x- are a place for YAML anchors.
            document = {key: value for key, value in document.items() if value is not None and key[:2] != "x-"}
        given = keys.check_keys(document, ("jobs", "clusters", "properties"))
        if "jobs" not in given:
            raise InvalidInputError("jobs", "is required")
        with keys.errors_under("jobs"):
            stages = to_stages(given["jobs"])
        with keys.errors_under("properties"):
            properties = to_properties(given.get("properties", {}))
        with keys.errors_under("clusters"):
            return stages, properties, to_clusters(given["clusters"]) if "clusters" in given else {}


def with_defaults(cluster: Cluster, defaults: dict[str, Any], base: Path) -> Cluster:
    """Fill in the keys that the cluster leaves unset. Its own `ssh_config` starts at `base`.

    That path is made absolute, so that the settings in the database reach the cluster from any folder.
    """
    changes = {key: value for key, value in defaults.items() if value and not getattr(cluster, key)}
    if config := cluster.ssh_config or changes.get("ssh_config"):
        changes["ssh_config"] = (base if cluster.ssh_config else Path.cwd()) / os.path.expanduser(config)
    return attrs.evolve(cluster, **changes)
