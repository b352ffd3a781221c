"""A Dask cluster's folder in the state directory, and the command that runs the program in it."""

import io
import json
import platform
import sys
import zipfile
from collections.abc import Mapping
from importlib import resources
from typing import Any

import attrs

from cerulean_async.dask.certificate import Certificate
from cerulean_async.files.path import RemotePath
from cerulean_async.jobs import JobDescription
from cerulean_async.terminals import quote

_PROGRAM = {
    "__main__.py": "start.py",
    "cerulean_scheduler.py": "scheduler.py",
    "cerulean_worker.py": "worker.py",
    "cerulean_early_results.py": "early_results.py",
    "cerulean_tls.py": "tls.py",
}


@attrs.frozen
class ClusterFolder:
    """It holds the certificate, the program of `node/`, and Dask's scheduler file. Only its owner can enter it."""

    path: RemotePath
    python: str
    """Bash code that starts Python on a node."""

    async def create(self, certificate: Certificate) -> None:
        """It is safe to repeat."""
        await self.path.mkdir(0o700, parents=True, exist_ok=True)
        await (self.path / "certificate.pem").write_text(certificate.public + certificate.key)
        await (self.path / "program.zip").write_bytes(_program())

    async def read_scheduler_file(self) -> dict[str, Any] | None:
        """`None` until Dask has written all of it."""
        try:
            return dict(json.loads(await (self.path / "scheduler.json").read_text()))
        except (FileNotFoundError, json.JSONDecodeError):
            return None

    def job(self, template: JobDescription, role: str, options: Mapping[str, Any]) -> JobDescription:
        """A job that runs the scheduler or a worker. If it starts after the cluster has ended, it exits at once."""
        folder = quote(str(self.path))
        command = f'[[ -e {folder}/program.zip ]] || exit 0\n{self.python} {folder}/program.zip "$SECONDS"'
        version = f"{platform.python_implementation()} {sys.version_info.major}.{sys.version_info.minor}"
        return attrs.evolve(template, command=command, arguments=[version, role, json.dumps(options)])


def _program() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, source in _PROGRAM.items():
            archive.writestr(name, resources.files(f"{__package__}.node").joinpath(source).read_bytes())
    return buffer.getvalue()
