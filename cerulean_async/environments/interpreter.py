"""Running `programs/install.py` in the cluster's Python, on the login node."""

import json
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

import attrs

from cerulean_async.environments.credentials import redact
from cerulean_async.errors import SetupError
from cerulean_async.terminals import Terminal, quote, quote_path, transport_of

HOW_TO_CHOOSE = "Name another with `python`, or load one in `setup`, as with `module load python`"

_ANSWER = b"\ncerulean-answer:"
_SETUP_FAILED = b"cerulean: setup failed"
# As in a job, a line of setup that fails ends it, but a failure inside a function or a sourced file does not.
_RUN_SETUP = """cr_depth=${#BASH_SOURCE[@]}
trap 'cr_code=$?; ((${#BASH_SOURCE[@]} > cr_depth)) || { echo "cerulean: setup failed"; exit "$cr_code"; }' ERR
eval "$cr_setup" </dev/null
trap - ERR
"""
# Without this, a random.py in the working directory would take the place of Python's own.
_FIRST_LINES = """import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 8): sys.exit("this is Python %d.%d, but 3.8 or later is needed" % sys.version_info[:2])
"""


@attrs.frozen(kw_only=True)
class PythonFacts:
    """What `describe` in `programs/install.py` reports."""

    name: str
    """Of the environment's folder."""
    ready: bool
    executable: str
    system: str
    """Such as `linux-x86_64`."""
    libc: str
    """Such as `glibc 2.28`. It is empty for any other C library."""
    abi: str
    """Such as `cpython-311-x86_64-linux-gnu`."""
    has_pip: bool
    markers: Mapping[str, str]

    @property
    def version(self) -> str:
        """Such as `CPython 3.11`."""
        return f"{self.markers['platform_python_implementation']} {self.markers['python_version']}"


class PipResult(NamedTuple):
    result: Literal["installed", "failed", "offline"]
    output: str


@attrs.frozen
class Interpreter:
    """A Python on the cluster."""

    terminal: Terminal
    python: str
    """Bash code."""
    setup: str | None = attrs.field(repr=False)
    working_directory: str | None

    @property
    def where(self) -> str:
        return transport_of(self.terminal).where

    async def describe(self, root: PurePosixPath, digest: str, timeout: float) -> PythonFacts:
        return PythonFacts(**await self._call(timeout, step="describe", root=str(root), digest=digest))

    async def install(
        self, build: PurePosixPath, files: Mapping[str, str], options: Sequence[str], *, fetched: bool
    ) -> PipResult:
        answer = await self._call(None, step="install", build=str(build), files=files, options=options, fetched=fetched)
        return PipResult(**answer)

    async def check_built(self, build: PurePosixPath, facts: PythonFacts) -> None:
        """Raise `SetupError` unless the build's interpreter, started as a job starts it, is the Python that made it."""
        program = "import sys; print('Python %d.%d.%d' % sys.version_info[:3])"
        _, stdout, stderr = await self._run(quote(str(build / "bin/python")), program, None)
        expected = f"Python {facts.markers['python_full_version']}"
        if f"{expected}\n".encode() not in stdout:
            said = redact((stdout + stderr).decode(errors="replace")).strip()[-500:]
            raise SetupError(
                f"`{redact(self.python)}` on {self.where} is {expected}, but its path {facts.executable} does not "
                f"start that Python, as when it is inside a container ({said}). {HOW_TO_CHOOSE}."
            )

    async def _run(self, python: str, program: str, timeout: float | None) -> tuple[int, bytes, bytes]:
        """All goes over standard input, so that other accounts see none of it in the list of processes."""
        # The folder may be one that only the first job makes.
        script = f"cd {quote_path(self.working_directory)} 2>/dev/null\n" if self.working_directory else ""
        script += f"cr_setup={quote(self.setup or '')}\n{_RUN_SETUP}{python} -"
        return await transport_of(self.terminal).request(script, program.encode(), timeout=timeout, reserved=False)

    async def _call(self, timeout: float | None, **request: object) -> Any:
        source = resources.files(f"{__package__}.programs").joinpath("install.py").read_text()
        program = f"{_FIRST_LINES}exec({source!r})\nmain({json.dumps(request)!r})\n"
        code, stdout, stderr = await self._run(self.python, program, timeout)
        if _ANSWER in stdout:
            return json.loads(stdout.rpartition(_ANSWER)[2].splitlines()[0])
        said = redact(stderr.decode(errors="replace")).strip()[-1500:] or "it printed no error"
        if _SETUP_FAILED in stdout:
            raise SetupError(
                f"setup failed with exit code {code} on {self.where}, where it runs to build the environment: {said}"
            )
        if request["step"] == "install":
            raise SetupError(f"the environment could not be made on {self.where} (exit code {code}): {said}")
        raise SetupError(
            f"`{redact(self.python)}` did not run on {self.where} (exit code {code}: {said}). {HOW_TO_CHOOSE}."
        )
