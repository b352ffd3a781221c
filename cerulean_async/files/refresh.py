"""Looking at a shared file system as it is now, and not as this host has cached it. shell/refresh.sh says how."""

from collections.abc import Iterable

from cerulean_async.terminals import quote_path, shell_file


def refresh_script(paths: Iterable[str] = ()) -> str:
    """Bash that defines the functions of refresh.sh, and refreshes these paths."""
    words = [quote_path(path) for path in sorted(set(paths))]
    # Each call also gets the path before it, so that the folders which the two share are refreshed only once.
    calls = (f"cr_refresh {word} {previous}\n" for word, previous in zip(words, ["", *words], strict=False))
    return shell_file(f"{__package__}.shell", "refresh.sh") + "".join(calls)
