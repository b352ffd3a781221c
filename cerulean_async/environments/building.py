"""Finding an environment on the cluster, or building it."""

import asyncio
import platform
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from cerulean_async.concurrency import retry
from cerulean_async.environments import folder
from cerulean_async.environments.installing import Installer
from cerulean_async.environments.interpreter import HOW_TO_CHOOSE, Interpreter, PythonFacts
from cerulean_async.environments.requirements import Requirements, read_requirements
from cerulean_async.environments.versions import Recipe, make_recipe
from cerulean_async.errors import TRANSIENT_ERRORS, CeruleanError, InvalidInputError, SetupError, WrongTypeError
from cerulean_async.jobs import StrPath, checks
from cerulean_async.jobs.code import check_takes_arguments, code, shell_command
from cerulean_async.log import log
from cerulean_async.schedulers.scheduler import Scheduler, pool_support

_MAX_CUTS = 3


async def python_environment(
    scheduler: Scheduler,
    requirements: Iterable[str] | Path,
    *,
    python: StrPath = "python3",
    setup: str | Sequence[str] | None = None,
) -> PurePosixPath:
    """The absolute path of an interpreter on the cluster that has these packages.

    The environment is built once, in the state directory, and shared by all who ask for the same.

    Args:
        scheduler: The cluster.
        requirements: Lines such as `numpy` or `scipy>=1.11`, or the `Path` of a requirements file. A name with no
            version takes the one that is installed here.
        python: Bash code that starts the Python on which the environment is based, or a `pathlib` path.
        setup: Bash code that runs first, on the login node, such as `module load python`.

    Raises:
        SetupError: `setup` or `python` does not run, or pip cannot install the requirements.
    """
    if not isinstance(scheduler, Scheduler):
        raise WrongTypeError("scheduler", "a Scheduler", scheduler)
    command = shell_command(python, "python")
    check_takes_arguments(command, "python")
    lines = [] if setup is None else [setup] if isinstance(setup, str) else checks.items(setup, "setup")
    first = "\n".join(code(line, "setup") for line in lines)
    wanted = await asyncio.to_thread(read_requirements, requirements)
    return await ensure_environment(scheduler, wanted, command, first, for_pickles=False)


def check_nodes_can_use_environments(scheduler: Scheduler) -> None:
    if pool_support(scheduler).transfers_files:
        raise InvalidInputError(
            "requirements",
            "the nodes cannot see an environment without a shared file system; "
            "put the packages in an image, and give `container_image = ...` in extra_scheduler_options",
        )


async def ensure_environment(
    scheduler: Scheduler,
    requirements: Requirements,
    python: str,
    setup: str | None,
    *,
    working_directory: str | None = None,
    for_pickles: bool = True,
    on_missing: Callable[[], object] = lambda: None,
) -> PurePosixPath:
    """As `python_environment`, with checked arguments. `setup` and `python` start in `working_directory`, if it exists.

    With `for_pickles` it raises `SetupError`, before it builds, if `python` has another minor version than ours.
    `on_missing` is called before the environment is built or waited for.
    """
    check_nodes_can_use_environments(scheduler)
    settings = pool_support(scheduler).settings
    recipe = await asyncio.to_thread(make_recipe, requirements)
    # A cluster that has never answered may be a mistake in the address, so this first contact has a time limit.
    cluster = await retry(scheduler.describe, settings.submit_timeout)
    root = PurePosixPath(cluster.state_directory or "/", "environments")
    if not scheduler.supports("native"):  # A FakeScheduler runs nothing, so its jobs need only a path.
        return root / recipe.digest[:16] / "env/bin/python"
    interpreter = Interpreter(scheduler.terminal, python, setup, working_directory)
    facts = await retry(
        lambda: interpreter.describe(root, recipe.digest, settings.command_timeout), settings.submit_timeout
    )
    ours = f"{platform.python_implementation()} {sys.version_info.major}.{sys.version_info.minor}"
    if for_pickles and facts.version != ours:
        raise SetupError(
            f"`{python}` on {interpreter.where} is {facts.version} ({facts.executable}), but this program runs on "
            f"{ours}, and pickled code needs the same minor version. {HOW_TO_CHOOSE}."
        )
    if not facts.ready:
        on_missing()
        await _build_or_wait(scheduler, interpreter, facts, recipe, root / facts.name)
    return root / facts.name / "env/bin/python"


async def _build_or_wait(
    scheduler: Scheduler, interpreter: Interpreter, facts: PythonFacts, recipe: Recipe, path: PurePosixPath
) -> None:
    """Return once the environment is there. Each attempt has a new folder, as the last one's pip may still run."""
    patience = folder.PATIENCE
    cuts = 0
    while True:
        build = folder.Build(scheduler, path)
        try:
            if not await build.claim(patience):
                return
            log.info("Building the environment %s on %s", path, interpreter.where)
            failure = await _fill(build, Installer(interpreter, facts, recipe, build.path))
            if not failure and await build.publish():
                return
            held_lock = await build.release()
        except BaseException:
            await build.abandon()
            raise
        if failure and held_lock:
            cuts += 1
            if not isinstance(failure, TRANSIENT_ERRORS) or cuts > _MAX_CUTS:
                raise failure
            log.warning("Building the environment again: %s", failure)
        else:
            # Another caller took this one for dead. Two that are both so slow must not take turns for ever.
            patience *= 4


async def _fill(build: folder.Build, installer: Installer) -> CeruleanError | None:
    """What went wrong, if anything. That does not count if another builder has removed the folder meanwhile."""
    try:
        async with build.keeping_lock():
            await installer.install()
    except CeruleanError as error:
        return error
    except OSError as error:
        return SetupError(f"the files for the environment could not be copied: {error}")
    return None
