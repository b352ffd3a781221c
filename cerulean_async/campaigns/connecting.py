"""Make the scheduler that a campaign's cluster describes."""

from collections.abc import Mapping
from typing import Any

from cerulean_async.campaigns.model import CONNECTION_KEYS, Cluster, destination_of
from cerulean_async.errors import InvalidInputError
from cerulean_async.schedulers.routes import read_settings
from cerulean_async.schedulers.scheduler import Scheduler

_LOGIN_OPTIONS = ("prompt", "passphrase", "password", "client_keys", "known_hosts")


def scheduler_for(cluster: Cluster, options: Mapping[str, Any]) -> Scheduler:
    """The cluster's own keys win over `options`, and those over what is saved under its name.

    This does no I/O, so it also serves to check them.
    """
    destination = destination_of(cluster)
    own = {key: value for key in CONNECTION_KEYS if key != "url" and (value := getattr(cluster, key))}
    if destination.route.transport != "ssh":  # The options serve all clusters, but only SSH takes those of a login.
        options = {key: value for key, value in options.items() if key not in _LOGIN_OPTIONS}
    try:
        return destination.connect({**options, **own, **read_settings(destination.route, cluster.settings)})
    except InvalidInputError as error:
        if error.field not in cluster.settings:
            raise
        raise InvalidInputError(f"settings.{error.field}", error.problem) from None
