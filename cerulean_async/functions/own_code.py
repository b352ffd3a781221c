"""Telling the caller's own code, which must travel, from what is installed, which the nodes must have."""

import dis
import functools
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType

_THIS_PACKAGE = str(Path(__file__).parent.parent)


@functools.cache
def _is_own_path(path: str) -> bool:
    resolved = Path(path).resolve()
    libraries = (sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), *site.getsitepackages(), _THIS_PACKAGE)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(resolved.parts) or any(
        resolved.is_relative_to(Path(folder).resolve()) for folder in libraries
    )
    return not installed


def is_own_module(name: object) -> bool:
    """Whether a loaded module is the script, the notebook, or Python source from outside the installed packages."""
    if not isinstance(name, str) or name not in sys.modules:
        return False
    attributes = getattr(sys.modules[name], "__dict__", {})
    if file := attributes.get("__file__"):
        return name == "__main__" or (file.endswith(".py") and _is_own_path(file))
    return name == "__main__" or any(map(_is_own_path, attributes.get("__path__", ())))


def travels(module: object) -> bool:
    """Also true of code that was loaded from a path, as by `runpy`: it is in no module that could be imported."""
    return module not in sys.modules or is_own_module(module)


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of nested functions and classes."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


@functools.lru_cache(maxsize=1024)
def imported_by(code: CodeType) -> frozenset[str]:
    """The top-level names in its import statements. A relative import gives the empty name."""
    names, operands = set(), [0, None]
    for instruction in instructions(code):
        if instruction.opname == "IMPORT_NAME":
            names.add("" if operands[0] else instruction.argval.partition(".")[0])
        elif instruction.opname != "EXTENDED_ARG":
            operands = [operands[1], instruction.argval]
    return frozenset(names)


def sources_of(names: Iterable[str]) -> dict[str, bytes]:
    """The files of those top-level modules that are the caller's own, and of what they import, by archive name."""
    sources: dict[str, bytes] = {}
    wanted, seen = set(names), {"", "__main__"}
    while wanted := wanted - seen:
        seen.add(name := wanted.pop())
        for archive_name, path in _files_of(name):
            sources[archive_name] = source = path.read_bytes()
            if code := compiled(source, archive_name):
                wanted |= imported_by(code)
    return sources


def compiled(source: bytes, name: str) -> CodeType | None:
    try:
        return compile(source, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # A package may hold a broken file that nothing imports.
        return None


def _files_of(name: str) -> Iterator[tuple[str, Path]]:
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # It was made at run time, and has no file.
        return
    if spec and spec.submodule_search_locations is not None:
        for folder in map(Path, filter(_is_own_path, spec.submodule_search_locations)):
            if any(folder.rglob("*.so")):  # Its Python half would only hide a whole copy that the nodes may have.
                return
            for path in folder.rglob("*.py"):
                relative = path.relative_to(folder)
                if path.is_file() and all(part.isidentifier() for part in relative.parent.parts):
                    yield f"{name}/{relative.as_posix()}", path
    elif spec and spec.origin and spec.origin.endswith(".py") and _is_own_path(spec.origin):
        yield f"{name}.py", Path(spec.origin)
