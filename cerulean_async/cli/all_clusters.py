"""Asking every saved cluster the same question, side by side."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from cerulean_async.cli import errors, options, output
from cerulean_async.errors import CeruleanError
from cerulean_async.schedulers.saved_clusters import SavedClusters
from cerulean_async.schedulers.scheduler import Scheduler

T = TypeVar("T")

option = click.option("--all-clusters", "everywhere", is_flag=True, help="Ask every saved cluster.")


async def ask(
    question: Callable[[Scheduler], Awaitable[list[T]]], report: Callable[[list[T], list[str]], None]
) -> None:
    """Have `report` show all the items, with the name of each one's cluster.

    A cluster that gives no answer gets a line, and stops no other. The command then ends as a failure.
    """
    if "url" in options.ConnectionOptions.current().typed:
        raise click.UsageError("--on and --all-clusters contradict each other.")
    saved = SavedClusters.load()
    if not saved.names:
        raise errors.CommandError(f"{saved.describe_names()}. Add one with: cerulean clusters add", errors.WRONG_USE)
    problems = {}

    async def ask_one(name: str) -> list[T]:
        try:
            async with options.open_scheduler(saved.get(name)) as scheduler:
                return await question(scheduler)
        except (CeruleanError, OSError) as error:
            problems[name] = errors.explain(error)
            return []

    answers = dict(zip(saved.names, await asyncio.gather(*map(ask_one, saved.names)), strict=True))
    if len(problems) < len(answers):
        report(
            [item for items in answers.values() for item in items], [name for name in answers for _ in answers[name]]
        )
    for name in saved.names:
        if name in problems:
            output.note(f"No answer from {name}: {problems[name]}")
    if problems:
        raise click.exceptions.Exit(errors.WORK_FAILED)
