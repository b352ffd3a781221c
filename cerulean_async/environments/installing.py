"""Filling a build with packages: from the cluster's own index if it reaches one, and otherwise from this machine."""

import asyncio
import re
import shutil
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path, PurePosixPath

import anyio

from cerulean_async.environments.credentials import redact
from cerulean_async.environments.fetching import fetch_wheels, pack_pip
from cerulean_async.environments.interpreter import Interpreter, PipResult, PythonFacts
from cerulean_async.environments.versions import Recipe
from cerulean_async.errors import SetupError
from cerulean_async.files.copying import copy
from cerulean_async.files.path import RemotePath
from cerulean_async.log import log

_PROGRESS = re.compile(r"\s*(Collecting|Downloading|Using cached|Obtaining dependency|Processing|Saved|File was) ")


class Installer:
    """Installs one recipe in one build."""

    def __init__(self, interpreter: Interpreter, facts: PythonFacts, recipe: Recipe, build: PurePosixPath) -> None:
        self._interpreter = interpreter
        self._facts = facts
        self._recipe = recipe
        self._build = build
        self._work = RemotePath(interpreter.terminal, build) / "work"

    async def install(self) -> None:
        local = Path(tempfile.mkdtemp(prefix="cerulean-"))
        try:
            await self._install(local)
            await self._interpreter.check_built(self._build, self._facts)
        finally:
            with anyio.CancelScope(shield=True):
                await asyncio.to_thread(shutil.rmtree, local, ignore_errors=True)

    async def _install(self, local: Path) -> None:
        recipe, facts, where = self._recipe, self._facts, self._interpreter.where
        if await asyncio.to_thread(self._collect_own_wheels, local / "own") and not recipe.must_fetch_here:
            await copy(local / "own", self._work / "own")
        if not facts.has_pip and recipe.requirements:
            await asyncio.to_thread(pack_pip, local / "pip.zip")
            await copy(local / "pip.zip", self._work / "pip.zip")
        why = "their source is on this machine, or takes credentials"
        if recipe.requirements and recipe.must_fetch_here:
            there = PipResult("offline", "")
        else:
            there = await self._dropping_preferences(self._install_from_index)
            why = f"{where} cannot get them from an index ({_words(there.output).rpartition(chr(10))[2]})"
        if there.result == "offline":
            log.info("Fetching the wheels here, as %s", why)
            here = await self._dropping_preferences(lambda versions: fetch_wheels(local, recipe.files(versions), facts))
            if here.result == "failed":
                raise self._error(
                    f"the requirements could not be fetched for {facts.version} on {facts.system}, "
                    f"{facts.libc or 'without glibc'}. They are fetched here, and only as wheels, because {why}",
                    here,
                    "\nIf a package has no wheel, make one with `pip wheel --no-deps`, and list that file.",
                )
            log.info("Sending the wheels to %s, and installing them", where)
            await copy(local / "wheels", self._work / "wheels")
            there = await self._interpreter.install(self._build, recipe.files_for_fetched(), [], fetched=True)
        if there.result != "installed":
            raise self._error(f"the requirements could not be installed for {facts.version} on {where}", there)

    def _collect_own_wheels(self, folder: Path) -> bool:
        """Copy the wheels that the requirements name by their paths, and say whether there are any."""
        wheels = {package.wheel for package in self._recipe.requirements.packages if package.wheel}
        folder.mkdir()
        for wheel in wheels:
            shutil.copyfile(wheel, folder / wheel.name)
        return bool(wheels)

    async def _install_from_index(self, preferred: Mapping[str, str]) -> PipResult:
        # A version that is only preferred is not worth compiling on a login node.
        options = ["--only-binary", ",".join(preferred)] if preferred else []
        return await self._interpreter.install(self._build, self._recipe.files(preferred), options, fetched=False)

    async def _dropping_preferences(self, run_pip: Callable[[Mapping[str, str]], Awaitable[PipResult]]) -> PipResult:
        """Run pip with the preferred versions, and again without each that it names as the cause of a conflict."""
        same_python = self._facts.markers["python_version"] == "{}.{}".format(*sys.version_info)
        preferred = dict(self._recipe.preferred) if same_python else {}
        dropped = []
        while (done := await run_pip(preferred)).result != "installed":
            named = set(re.findall(r"\(constraint\) ([\w.-]+)==", done.output)) & preferred.keys()
            if not named:
                return done
            dropped += [f"{name} {preferred.pop(name)}" for name in sorted(named)]
        if dropped:
            log.warning(
                "The environment on %s could not be held to what is installed here, so pickles may not match: %s",
                self._interpreter.where,
                ", ".join(dropped),
            )
        return done

    def _error(self, problem: str, done: PipResult, advice: str = "") -> SetupError:
        # The file that pip has read is not the user's, so its line numbers would mislead.
        output = done.output
        for number, package in enumerate(self._recipe.requirements.packages, 1):
            output = output.replace(f"-r requirements.txt (line {number})", package.name)
        words = _words(output)
        message = f"{problem}. pip said:\n{words}"
        if pinned := [pin for pin in self._recipe.pinned if pin in words]:
            message += f"\n{', '.join(pinned)} is what is installed here. To get another version, ask for one."
        return SetupError(message + advice)


def _words(output: str) -> str:
    """The end of what pip printed, without credentials and the lines that only show progress."""
    lines = [line for line in redact(output).splitlines() if line.strip() and not _PROGRESS.match(line)]
    return "\n".join(line if len(line) < 500 else f"{line[:200]} ... {line[-250:]}" for line in lines[-30:])
