"""What this machine supplies to a cluster that lacks it: wheels for the cluster's Python, and pip itself."""

import asyncio
import contextlib
import importlib.util
import json
import os
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import anyio

from cerulean_async.environments.interpreter import PipResult, PythonFacts
from cerulean_async.errors import SetupError

_DOWNLOAD = Path(__file__).parent / "programs" / "download.py"
_OLD_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def find_pip(purpose: str) -> Path:
    """The folder or the wheel from which pip can be imported. An environment that uv has made has only the wheel."""
    from cerulean_async.environments.programs.install import bundled_pip

    if (spec := importlib.util.find_spec("pip")) and spec.origin:
        return Path(spec.origin).parents[1]
    if wheel := bundled_pip():
        return Path(wheel)
    raise SetupError(
        f"pip is needed on this machine {purpose}, and {sys.executable} has none; "
        "install it, as with `uv pip install pip`"
    )


def pack_pip(target: Path) -> None:
    """Write an archive from which Python can run pip."""
    place = find_pip("because the cluster's Python lacks it")
    if place.is_file():
        target.write_bytes(place.read_bytes())
        return
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted((place / "pip").rglob("*")):
            if "__pycache__" not in path.parts:
                archive.write(path, path.relative_to(place))


def platform_tags(system: str, libc: str) -> list[str]:
    """The platforms of the wheels that run on such a machine, best first."""
    own = re.sub(r"[-.]", "_", system)
    if not own.startswith("linux_"):
        return [own]
    cpu = own.removeprefix("linux_")
    if not (glibc := re.match(r"glibc 2\.(\d+)", libc)):
        return [f"musllinux_1_2_{cpu}", f"musllinux_1_1_{cpu}", own]
    tags = []
    for minor in range(int(glibc[1]), 4, -1):
        tags.append(f"manylinux_2_{minor}_{cpu}")
        if minor in _OLD_MANYLINUX:
            tags.append(f"{_OLD_MANYLINUX[minor]}_{cpu}")
    return [*tags, own]


async def fetch_wheels(folder: Path, files: Mapping[str, str], facts: PythonFacts) -> PipResult:
    """Download into `wheels/` in the folder all that the files ask for."""
    pip = await asyncio.to_thread(find_pip, "to fetch wheels for the cluster")
    for name, text in files.items():
        await anyio.Path(folder, name).write_text(text, encoding="utf-8")
    command = [sys.executable, "-P", str(_DOWNLOAD), str(pip), json.dumps(facts.markers), "download"]
    command += ["-r", "requirements.txt", "-c", "constraints.txt", "--dest", "wheels", "--only-binary", ":all:"]
    command += ["--no-input", "--progress-bar", "off", "--disable-pip-version-check", "--retries", "2"]
    code, output = await _run([*command, *_target_options(facts)], folder)
    if code:
        return PipResult("failed", output)
    if sources := [path.name async for path in anyio.Path(folder, "wheels").glob("*") if path.suffix != ".whl"]:
        return PipResult("failed", f"{', '.join(sources)} is source code, and not a wheel")
    return PipResult("installed", "")


def _target_options(facts: PythonFacts) -> list[str]:
    name, version = facts.markers["implementation_name"], facts.markers["python_full_version"]
    options = ["--python-version", version, "--implementation", {"cpython": "cp", "pypy": "pp"}.get(name, name)]
    if abi := re.match(r"cpython-(\w+)|(pypy\d+-pp\d+)", facts.abi):
        options += ["--abi", f"cp{abi[1]}" if abi[1] else abi[2].replace("-", "_")]
    return options + [f"--platform={tag}" for tag in platform_tags(facts.system, facts.libc)]


async def _run(command: Sequence[str], folder: Path) -> tuple[int, str]:
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env={**os.environ, "TMPDIR": str(folder), "PIP_REQUIRE_VIRTUALENV": "0"},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        output, _ = await process.communicate()
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        with anyio.move_on_after(5, shield=True):
            await process.communicate()
        raise
    return await process.wait(), output.decode(errors="replace")
