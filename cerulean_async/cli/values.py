"""Options' values as people type them. What can be read in two ways is refused."""

import os
import re

import click

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import units

_NUMBER = r"(?:\d{1,30}(?:\.\d+)?|\.\d+)"


def read_duration(text: str) -> float:
    """Seconds."""
    try:
        return units.read_duration(text, "")
    except InvalidInputError as error:
        raise click.BadParameter(error.problem) from None


def read_size(text: str) -> str:
    """The library reads the rest. To it a bare number is megabytes, which `--memory 4` hardly means."""
    if re.fullmatch(_NUMBER, text := text.strip()):
        raise click.BadParameter(f"{text} needs a unit, as in {text}M or {text}G")
    return text


def read_variables(context: click.Context, option: click.Parameter, settings: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for name, equals, value in (setting.partition("=") for setting in settings):
        if not equals and name not in os.environ:
            raise click.BadParameter(f"{name!r} is not set here; export it, or write NAME=VALUE")
        variables[name] = value if equals else os.environ[name]
    return variables


def read_list(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    """Empty items stay, to be refused: `--after "$ID"` with no ID must not start the job at once."""
    return [item.strip() for items in lists for item in items.split(",")]
