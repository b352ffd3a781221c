"""How an item of a map can fail."""

from cerulean_async.errors import CeruleanError
from cerulean_async.jobs import JobInfo


class RemoteTraceback(CeruleanError):
    """The `__cause__` of an exception that a function raised on the cluster. It says where that happened.

    `index` is the item's position, and `log_file` holds all that the job printed.
    """

    def __init__(self, traceback: str, *, index: int, job_id: str, host: str, log_file: str) -> None:
        super().__init__(f"item {index}, in job {job_id} on {host}, whose log is {log_file}\n{traceback.rstrip()}")
        self.traceback = traceback
        self.index = index
        self.job_id = job_id
        self.host = host
        self.log_file = log_file


class RemoteError(CeruleanError):
    """Stands in for an exception that cannot be rebuilt or raised here. `type_name` is that of the real one."""

    def __init__(self, type_name: str, message: str) -> None:
        super().__init__(f"{type_name}: {message}" if message else type_name)
        self.type_name = type_name


class WorkerDiedError(CeruleanError):
    """The job that had item `index` ended without its result, and no retry is left. `info` is that job's."""

    def __init__(self, message: str, *, index: int, info: JobInfo) -> None:
        super().__init__(message)
        self.index = index
        self.info = info
