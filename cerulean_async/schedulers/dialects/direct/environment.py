"""How Direct describes a job to the processes inside it."""

import socket

from cerulean_async.jobs.environments import JobEnvironment, Variables


class DirectEnvironment(JobEnvironment):
    """A job with no batch system, which has only our own variables."""

    def hosts(self, variables: Variables) -> dict[str, int]:
        return {socket.gethostname(): int(variables.get("CERULEAN_SLOTS") or 1)}


ENVIRONMENT = DirectEnvironment("direct")
