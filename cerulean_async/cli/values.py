"""Options' values as people type them. What can be read in two ways is refused."""

import os
import re

import click
import humanfriendly

_NUMBER = r"(?:\d{1,30}(?:\.\d+)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER}) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|w|weeks?)(?![a-z]) ?", re.I)
_CLOCK = re.compile(r"(?:(\d{1,30})-)?(\d{1,30}):([0-5]\d):([0-5]\d)")


def read_duration(text: str) -> float:
    """Seconds."""
    text = text.strip()
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if text == "0":
        return 0
    if re.fullmatch(_NUMBER, text):
        raise click.BadParameter(f"{text} needs a unit, as in {text}s, {text}m, {text}h or {text}d")
    if re.fullmatch(r"\d+:[0-5]\d", text):
        raise click.BadParameter(f"{text} could be hours or minutes; write {text}:00 or 0:{text.zfill(5)}")
    parts = _PART.findall(text)
    if not parts or _PART.sub("", text):
        raise click.BadParameter(f"cannot read {text!r}; write 90s, 10m, 1h30m, 7d, 1:30:00 or 2-12:00:00")
    if any(unit == "M" for _, unit in parts):
        raise click.BadParameter("M could be minutes or months; write m for minutes, or count in days")
    return sum(humanfriendly.parse_timespan(f"{float(number):f}{unit}") for number, unit in parts)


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
