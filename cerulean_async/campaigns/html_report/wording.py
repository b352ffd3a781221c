"""Figures as the page shows them. One that is not known is a dash."""

from datetime import UTC, datetime

UNKNOWN = "–"


def number(value: float | None) -> str:
    """Return about three digits, or all that stand before the point."""
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if value >= 99.95 else f"{round(value, 2):.3g}"


def duration(seconds: float | None) -> str:
    """Return at most two units, as in `1 h 30 min`."""
    if seconds is None:
        return UNKNOWN
    if seconds < 59.5:
        return f"{round(seconds, 2):.2g} s"
    if (count := round(seconds)) < 3600:
        return _two_units(divmod(count, 60), "min", "s")
    if (count := round(seconds / 60)) < 48 * 60:
        return _two_units(divmod(count, 60), "h", "min")
    return _two_units(divmod(round(seconds / 3600), 24), "d", "h")


def _two_units(counts: tuple[int, int], large: str, small: str) -> str:
    return f"{counts[0]:,} {large} {counts[1]} {small}" if counts[1] else f"{counts[0]:,} {large}"


def hours(seconds: float | None) -> str:
    """Return hours, in which allocations are counted, unless it is less than one."""
    return duration(seconds) if seconds is None or seconds < 3600 else f"{number(seconds / 3600)} h"


def memory(megabytes: float | None) -> str:
    if megabytes is None:
        return UNKNOWN
    if megabytes < 1024:
        return f"{number(megabytes)} MB"
    return f"{number(megabytes / 1024)} GB" if megabytes < 1024**2 else f"{number(megabytes / 1024**2)} TB"


def cpus(count: float | None) -> str:
    return f"{number(count)} CPU" if number(count) == "1" else f"{number(count)} CPUs"


def share(part: float | None, whole: float | None) -> str:
    """Return a percentage. Only nothing is 0%, and only all is 100%."""
    if part is None or not whole:
        return UNKNOWN
    fraction = part / whole
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def moment(seconds: float, form: str = "%Y-%m-%d %H:%M") -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(form)


def outcome(name: str | None) -> str:
    return {None: "under way", "TIMEOUT": "timed out"}.get(name) or str(name).lower().replace("_", " ")
