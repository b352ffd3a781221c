"""Reading requirements, from a list or a file. Both have the syntax of pip's requirements files."""

import codecs
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import attrs

from cerulean_async.environments.credentials import has_broken_login, has_credentials, redact
from cerulean_async.errors import InvalidInputError, WrongTypeError
from cerulean_async.jobs import checks

_FIELD = "requirements"
_SHORT_OPTIONS = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
_SOURCES = ("--index-url", "--extra-index-url", "--find-links")
_OTHER_OPTIONS = ("--trusted-host", "--only-binary", "--no-binary")
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")
_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s--hash[=\s]\s*(\w+:[0-9a-fA-F]+)(?=\s|$)")
_WHEEL = re.compile(r"(?P<place>.+\.whl(?:[?#]\S*)?)(?P<extras>\[[^\]]*\])?(?:\s*;(?P<marker>.*))?")
_NO_FOLDERS = (
    "a project's folder cannot be installed from here. Build a wheel with `pip wheel --no-deps .` and list that file, "
    "or list only the project's dependencies: a FunctionPool sends your own modules by itself. "
    "`uv export` takes --no-emit-project, and `pip freeze` takes --exclude-editable"
)


@attrs.frozen(repr=False)
class Package:
    """One requirement or constraint."""

    name: str
    """In its normal form, such as `scikit-learn`."""
    extras: tuple[str, ...] = ()
    versions: str = ""
    """Such as `>=1.2,<2`."""
    url: str = ""
    wheel: Path | None = None
    """A file on this machine."""
    marker: str = ""
    hashes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Package {redact(self.line)}>"

    @property
    def line(self) -> str:
        """For pip, which must run in a folder that has the `wheel` in `own/`."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        if self.wheel:
            text = f"own/{self.wheel.name}{extras}"
        else:
            text = self.name + extras + (f" @ {self.url}" if self.url else self.versions)
        return text + (f" ; {self.marker}" if self.marker else "") + "".join(f" --hash={one}" for one in self.hashes)


@attrs.frozen
class Requirements:
    """Checked requirements. It is false if there are none."""

    packages: tuple[Package, ...] = ()
    constraints: tuple[Package, ...] = ()
    options: tuple[tuple[str, ...], ...] = attrs.field(default=(), repr=False)
    """Each is a long option of pip, and its value if it takes one."""
    local_sources: tuple[Path, ...] = ()
    """The folders on this machine that options name."""

    def __bool__(self) -> bool:
        return bool(self.packages)

    def adding(self, names: Iterable[str]) -> "Requirements":
        """These and the named packages, at the versions installed here. A name that is there already stays as it is."""
        present = {package.name for package in self.packages}
        added = {package.name: package for package in read_requirements(names).packages if package.name not in present}
        return attrs.evolve(self, packages=(*self.packages, *added.values()))


def read_requirements(value: Iterable[str] | Path, folder: Path = Path()) -> Requirements:
    """Check a list or the `Path` of a requirements file. It sends nothing, and is quick.

    Relative paths in a list start at `folder`, and those in a file at the file's folder.
    """
    reader = _Reader()
    if isinstance(value, os.PathLike):
        reader.read_file(folder / os.path.expanduser(value), "", as_constraints=False)
    elif isinstance(value, str):
        raise WrongTypeError(_FIELD, 'a list such as ["numpy"], or a file as Path("requirements.txt")', value)
    else:
        for position, item in enumerate(checks.items(value, _FIELD)):
            for _, line in _logical_lines(checks.filled(item, f"{_FIELD}[{position}]")):
                reader.read_line(line, f"item {position + 1}: ", folder, as_constraints=False)
    return Requirements(
        tuple(reader.packages), tuple(reader.constraints), tuple(reader.options), tuple(reader.local_sources)
    )


class _BadLineError(Exception):
    """What is wrong with a line, without saying where that is."""


class _Reader:
    """Collects the lines of a list or a file, and of the files that these include."""

    def __init__(self) -> None:
        self.packages: list[Package] = []
        self.constraints: list[Package] = []
        self.options: list[tuple[str, ...]] = []
        self.local_sources: list[Path] = []
        self._open_files: list[str] = []

    def read_file(self, path: Path, where: str, *, as_constraints: bool) -> None:
        if os.path.realpath(path) in self._open_files:
            raise InvalidInputError(_FIELD, f"{where}{path} includes itself")
        if path.suffix in (".toml", ".yml", ".yaml") or path.name in ("uv.lock", "poetry.lock", "Pipfile.lock"):
            raise InvalidInputError(_FIELD, f"{where}{path} is not in pip's format; export a requirements.txt from it")
        try:
            data = path.read_bytes()
            # PowerShell's `>` writes UTF-16.
            text = data.decode(
                "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig", "replace"
            )
        except OSError as error:
            raise InvalidInputError(_FIELD, f"{where}{path} cannot be read: {error.strerror}") from None
        self._open_files.append(os.path.realpath(path))
        for number, line in _logical_lines(text):
            self.read_line(line, f"{path}, line {number}: ", path.parent, as_constraints=as_constraints)
        self._open_files.pop()

    def read_line(self, line: str, where: str, folder: Path, *, as_constraints: bool) -> None:
        try:
            if "\0" in line or "\ufffd" in line:
                raise _BadLineError("this is not UTF-8; save the file in that encoding")
            expanded = re.sub(r"\$\{([A-Z0-9_]+)\}", _variable, line)
            if has_broken_login(expanded):
                raise _BadLineError("in a password, write / as %2F, ? as %3F and # as %23")
            if expanded.startswith("-"):
                for option in _options(expanded):
                    self._take_option(option, where, folder)
            else:
                (self.constraints if as_constraints else self.packages).append(_package(expanded, folder))
        except _BadLineError as error:
            raise InvalidInputError(_FIELD, f"{where}`{redact(line)[:200]}`: {redact(str(error))}") from None

    def _take_option(self, option: tuple[str, ...], where: str, folder: Path) -> None:
        name, value = option[0], option[-1]
        path = _local_path(value, folder)
        if name in ("--requirement", "--constraint"):
            if not path:
                raise _BadLineError("only files on this machine can be included; download it")
            self.read_file(path, where, as_constraints=name == "--constraint")
        elif name == "--editable":
            raise _BadLineError(_NO_FOLDERS if path else "nothing on the cluster is editable; write `NAME @ URL`")
        elif name in _SOURCES and path and os.path.exists(path):
            self.local_sources.append(path.resolve())
            self.options.append((name, path.resolve().as_uri()))
        elif name in _SOURCES and path and not value.startswith(("/", "file:")):
            raise _BadLineError(f"{path} does not exist; a folder on the cluster needs its absolute path")
        else:
            self.options.append(option)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that say something, with continuations joined and comments removed, and where each begins."""
    first, joined = 1, ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        content = _COMMENT.sub("", line).rstrip()
        joined += content.removesuffix("\\")
        if not content.endswith("\\"):
            if joined.strip():
                yield first, " ".join(joined.split())
            first, joined = number + 1, ""


def _variable(match: re.Match[str]) -> str:
    if not os.environ.get(match[1]):
        raise _BadLineError(f"the variable {match[1]} is not set on this machine")
    return os.environ[match[1]]


def _options(line: str) -> Iterator[tuple[str, ...]]:
    try:
        words = iter(shlex.split(line))
    except ValueError:
        raise _BadLineError("a quotation mark is not closed") from None
    for word in words:
        name, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
        name = _SHORT_OPTIONS.get(name, name)
        if name in _FLAGS and not value:
            yield (name,)
        elif name not in (*_SHORT_OPTIONS.values(), *_SOURCES, *_OTHER_OPTIONS):
            raise _BadLineError("this option is not supported")
        elif value := value or next(words, ""):
            yield name, value
        else:
            raise _BadLineError(f"{name} needs a value")


def _local_path(place: str, folder: Path) -> Path | None:
    """The path that a path or a `file:` URL names, or `None` for any other URL."""
    if place.startswith("file:"):
        try:
            return folder / unquote(urlsplit(place).path)
        except ValueError as error:
            raise _BadLineError(str(error)) from None
    return None if "://" in place else folder / os.path.expanduser(place)


def _package(line: str, folder: Path) -> Package:
    # These are imported here, so that a program without requirements does not wait for them.
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    hashes = tuple(sorted(_HASH.findall(line)))
    text = _HASH.sub("", line).strip()
    if re.search(r"\s--?[A-Za-z]", text):
        raise _BadLineError("of pip's options, only --hash=ALGORITHM:DIGEST can follow a requirement")
    try:
        parsed = Requirement(_with_name(text, folder))
    except InvalidRequirement as error:
        advice = "; pip writes == where conda writes =" if re.match(r"[\w.-]+ ?=[^=]", text) else ""
        raise _BadLineError(f"this is not a requirement ({str(error).splitlines()[0]}){advice}") from None
    url = parsed.url or ""
    if has_credentials(url) and "+" in url.partition(":")[0]:
        raise _BadLineError("git would show this password to other accounts; use git+ssh, or a credential helper")
    wheel = _local_path(url, folder) if url else None
    if wheel and not os.path.exists(wheel):
        # `pip freeze` writes such lines for what conda has installed.
        advice = "; `pip list --format=freeze` writes versions in place of paths" if "file:" in text else ""
        raise _BadLineError(f"{wheel} does not exist on this machine{advice}")
    if wheel and wheel.suffix != ".whl":
        raise _BadLineError(_NO_FOLDERS)
    return Package(
        name=canonicalize_name(parsed.name),
        extras=tuple(sorted(parsed.extras)),
        versions=str(parsed.specifier),
        url="" if wheel else url,
        wheel=wheel.absolute() if wheel else None,
        marker=str(parsed.marker or ""),
        hashes=hashes,
    )


def _with_name(text: str, folder: Path) -> str:
    """Turn the bare path or URL of a wheel, which pip accepts, into the standard `NAME @ URL`."""
    if re.match(r"[\w.-]+\s*(\[[^\]]*\])?\s*@", text):
        return text
    if wheel := _WHEEL.fullmatch(text):
        path = _local_path(wheel["place"], folder)
        url = path.absolute().as_uri() if path else wheel["place"]
        name = re.split("[?#]", url)[0].rpartition("/")[2].partition("-")[0]
        return f"{name}{wheel['extras'] or ''} @ {url}" + (f" ; {wheel['marker']}" if wheel["marker"] else "")
    if re.match(r"[\w+]+://", text) and not text.startswith("file:"):
        if egg := re.search(r"[#&]egg=([\w.-]+)", text):
            return f"{egg[1]} @ {text}"
        raise _BadLineError("a URL needs the name of its package; write `NAME @ URL`")
    if re.fullmatch(r"\S+\.(txt|in)", text):
        raise _BadLineError("this names a file; pass it as a Path, or write `-r FILE`")
    if re.match(r"[.~/]|file:|[\w.-]+/|\S+\.(tar\.gz|zip)$", text):
        raise _BadLineError(_NO_FOLDERS)
    return text
