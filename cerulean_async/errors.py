"""The error tree: one class for each thing that a caller can do about it."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self


class Hint(NamedTuple):
    """The words of a message that name a Python keyword or method. The command shows its own option in their place."""

    topic: Literal["prefix", "key", "free_key", "state_directory", "password", "password_in_url", "passphrase"]
    text: str
    value: str = ""
    """What the hint suggests to pass."""


def key_hint(key: str) -> Hint:
    return Hint("key", f"key={key!r}", key)


class Message(str):
    """The text of an error, made of plain parts and hints. As a string it has the wording for Python callers."""

    parts: tuple[str | Hint, ...]

    def __new__(cls, *parts: str | Hint | BaseException) -> Self:
        """A part that is itself a message, or an error with one, keeps its hints."""
        flat: list[str | Hint] = []
        for part in parts:
            inner = part.args[0] if isinstance(part, BaseException) and part.args else part
            if isinstance(inner, Message):
                flat += inner.parts
            else:
                flat.append(part if isinstance(part, Hint) else str(part))
        message = super().__new__(cls, "".join(part.text if isinstance(part, Hint) else part for part in flat))
        message.parts = tuple(flat)
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)  # A pickle holds plain text, which any release can open.


class CeruleanError(Exception):
    """The base of every error that this package raises."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Constructors differ from `args`, so copies and pickles must not go through them.
        return _restore, (type(self), self.args), self.__dict__


def _restore(kind: type[CeruleanError], args: tuple[Any, ...]) -> CeruleanError:
    error = kind.__new__(kind)
    error.args = args
    return error


class InvalidInputError(CeruleanError, ValueError):
    """A value cannot be used, and nothing was sent. Correct the value named by `field`."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(Message(f"{field}: ", problem))
        self.field = field
        self.problem = problem


def locate(error: InvalidInputError, item: str) -> None:
    """Have the error's message name the item of a list that has the field, such as `descriptions[3]`."""
    error.args = (Message(f"{item}.{error.field}: ", error.problem),)


class WrongTypeError(InvalidInputError, TypeError):
    """Invalid input that `except TypeError` catches too."""

    def __init__(self, field: str, expected: str, value: object) -> None:
        super().__init__(field, f"expected {expected}, not {type(value).__name__}")


class SetupError(CeruleanError):
    """The host or the cluster is not as the settings say. Correct the URL, the prefix or the configuration."""


class NoSuchHostError(SetupError, ConnectionError):
    """A host that has never been reached has a name that does not resolve."""


class NoShellError(SetupError):
    """The login was accepted, but bash did not start."""


class LoginError(CeruleanError, PermissionError):
    """The login was refused. It is not tried again until the terminal has been closed."""


class HostKeyError(LoginError):
    """The host's key is unknown or has changed. Verify it, and add it to `known_hosts`."""


class ConnectionLostError(CeruleanError, ConnectionError):
    """The link is down. The next call reconnects; a command that was under way may or may not have run."""


class DeadlineError(CeruleanError, TimeoutError):
    """A command, or a `wait` with a `timeout`, took longer than allowed."""


class OutputLimitError(CeruleanError):
    """A command printed more than a terminal holds in memory. Send its output to a file, and copy that."""


class SchedulerUnavailableError(CeruleanError):
    """The scheduler gave no usable answer. Ask again later."""


class RecordError(CeruleanError):
    """A job's record on the cluster cannot be written or read. See to the state directory."""


class UnknownJobError(CeruleanError, LookupError):
    """Neither the scheduler nor the record knows the id."""


class JobStateError(CeruleanError):
    """The job is not in a state that allows the call, such as a `signal` to one that waits. Nothing was changed."""


class SubmitRefusedError(CeruleanError):
    """The scheduler rejected the job. No job exists, and the key is free: correct the description."""


class QueueFullError(CeruleanError):
    """The site's limit on queued jobs is reached. No job exists, and the key is free: submit again later."""


class _KeyedError(CeruleanError):
    """An error that names the key with which the caller can go on."""

    def __init__(self, message: str, key: str) -> None:
        super().__init__(message)
        self.key = key


class KeyConflictError(_KeyedError, ValueError):
    """The key belongs to a job with another description. Choose another key, or `forget` that job."""


class SubmitUnsettledError(_KeyedError):
    """The job may or may not exist. Submit again with `key`, or `find` it: neither can run it twice."""


class PartialSubmitError(_KeyedError):
    """`submit_many` stopped part-way, because of `__cause__`. Repeat it with `key` to submit the rest.

    `job_ids` is in the order of the descriptions, with `None` where no job is known to exist.
    """

    def __init__(self, message: str, key: str, job_ids: Sequence[str | None]) -> None:
        super().__init__(message, key)
        self.job_ids = list(job_ids)


class ClosedError(CeruleanError):
    """The caller's own program closed the scheduler while the call was under way."""

    def __init__(self) -> None:
        super().__init__("the scheduler was closed while this call was under way")


TRANSIENT_ERRORS = (ConnectionLostError, DeadlineError, SchedulerUnavailableError)
"""The errors that may go away by themselves, so that a step is worth trying again."""
