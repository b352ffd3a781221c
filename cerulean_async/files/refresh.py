"""Looking at a shared file system as it is now, and not as this host has cached it. refresh.sh says how."""

from collections.abc import Iterable

from cerulean_async.terminals.quoting import quote_path, shell_file


def refresh_script(paths: Iterable[str] = ()) -> str:
    """Bash that defines the functions of refresh.sh, and refreshes these paths."""
    words = [quote_path(path) for path in sorted(set(paths))]
    calls = (f"cr_refresh {word} {previous}\n" for word, previous in zip(words, ["", *words], strict=False))
    return shell_file(__package__, "refresh.sh") + "".join(calls)
