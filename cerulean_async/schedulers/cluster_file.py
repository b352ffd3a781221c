"""Where `clusters.toml` is, and reading and writing it. It imports little, as shell completion waits for it."""

import os
import re
import shutil
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from cerulean_async.errors import InvalidInputError

_MAX_FILE_BYTES = 2**20


def location() -> Path:
    """Return the file's path. It need not exist."""
    chosen = os.environ.get("CERULEAN_CONFIG")
    if chosen:
        return Path(os.path.expanduser(chosen)).absolute()
    return platformdirs.user_config_path("cerulean", appauthor=False) / "clusters.toml"


def read(path: Path) -> dict[str, Any]:
    """Return the file's tables, unchecked. A missing file has none."""
    return _parse(path, _read_text(path))


def add(
    path: Path, name: str, entry: Mapping[str, Any], *, as_default: bool, check: Callable[[dict[str, Any]], object]
) -> None:
    """Add a cluster, and keep all else as it is written. The file changes whole or not at all.

    `check` is given the tables as they would be, and may raise.
    """
    import filelock  # It is imported late, as only this function needs it.

    target = path.resolve()  # A link into somebody's dotfiles stays a link.
    if target.exists() and not target.is_file():
        raise InvalidInputError(str(path), "is not a regular file, so nothing can be saved in it")
    target.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(target.with_name(f".{target.name}.lock")):
        text = _with_cluster(path, name, entry, as_default=as_default)
        check(_parse(path, text))
        _replace(target, text)


def preview(path: Path, name: str, entry: Mapping[str, Any], *, as_default: bool) -> dict[str, Any]:
    """Return the tables as `add` would leave them. Nothing is written."""
    return _parse(path, _with_cluster(path, name, entry, as_default=as_default))


def _with_cluster(path: Path, name: str, entry: Mapping[str, Any], *, as_default: bool) -> str:
    """Return the file's text with one more cluster."""
    import tomlkit  # It is imported late, as only this function needs it.

    text = _read_text(path)
    clusters = _parse(path, text).get("clusters", {})
    if not isinstance(clusters, dict):
        raise InvalidInputError(f"{path}: clusters", "must hold a table for each cluster, as in [clusters.alpha]")
    if name in clusters:
        raise InvalidInputError(f"{path}: clusters.{name}", "exists already; edit it there, or choose another name")
    document: Any = tomlkit.parse(text.rstrip("\n") + "\n" if text else "")
    if as_default:
        document["default"] = name
    if isinstance(document.get("clusters"), tomlkit.items.InlineTable):  # No later table can add to such a one.
        document["clusters"][name] = entry
        return tomlkit.dumps(document)
    # The table goes at the very end, so that no comment is parted from what it stands above.
    before = tomlkit.dumps(document).rstrip("\n")
    return (f"{before}\n\n" if before else "") + tomlkit.dumps({"clusters": {name: entry}})


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise InvalidInputError(str(path), f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidInputError(str(path), "is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise InvalidInputError(str(path), "holds NUL bytes, as UTF-16 does; save it as UTF-8")
    if len(text) > _MAX_FILE_BYTES:
        raise InvalidInputError(str(path), "is larger than 1 MiB, so it is hardly a list of clusters")
    return text


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InvalidInputError(str(path), "is nested too deeply") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip("\n").rpartition("\n")[2]
        raise InvalidInputError(str(path), f"is not valid TOML: {error}{_advice(line)}") from None


def _advice(line: str) -> str:
    """Name the likely mistake in a line that is not TOML. The line is never quoted, as it may hold a secret."""
    if line.lstrip().startswith("```"):
        return "; remove the ``` lines, which belong to Markdown"
    if "\N{NO-BREAK SPACE}" in line:
        return "; the line has a no-break space, which TOML does not take for a space"
    if re.search("[“”‘’]", line):
        return '; the line has curly quotes, where TOML needs "straight" ones'
    if re.match(r"\s*[\w-]+\s*:", line):
        return '; write key = "value", with an equals sign'
    if re.match(r"\s*[\w-]+\s*=\s*[^\s\"'\[{][^=]*$", line):
        return '; put text in quotes, as in key = "value"'
    if re.search(r'=\s*"[^"]*\\', line):
        return "; put text that has a backslash in 'single' quotes"
    return ""


def _replace(target: Path, text: str) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
        with (draft := Path(folder, target.name)).open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
