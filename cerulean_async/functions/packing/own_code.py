"""Telling the caller's own code, which is sent to the nodes, from installed packages, which they must have."""

import dis
import functools
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType

_THIS_PACKAGE = str(Path(__file__).parents[2])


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


def goes_by_value(module: object) -> bool:
    """Whether the code of the module with this name is pickled whole, and not as a reference to be imported.

    Besides own modules, that is code which was loaded from a path, as by `runpy`, and so cannot be imported at all.
    """
    return module not in sys.modules or is_own_module(module)


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of the code, and of the functions and classes that are nested in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


@functools.lru_cache(maxsize=1024)
def imported_by(code: CodeType) -> frozenset[str]:
    """The top-level names in the code's import statements. A relative import gives the empty name."""
    names = set()
    # The two instructions before an import load its level, which is 0 unless it is relative, and its `from` list.
    level = last_operand = None
    for instruction in instructions(code):
        if instruction.opname == "IMPORT_NAME":
            names.add("" if level else instruction.argval.partition(".")[0])
        elif instruction.opname != "EXTENDED_ARG":
            level, last_operand = last_operand, instruction.argval
    return frozenset(names)


def own_sources(names: Iterable[str]) -> dict[str, bytes]:
    """The files of those top-level modules that are the caller's own, and of what they import, by archive name."""
    sources: dict[str, bytes] = {}
    seen = {"", "__main__"}
    wanted = set(names) - seen
    while wanted:
        name = wanted.pop()
        seen.add(name)
        for archive_name, path in _files_of(name):
            sources[archive_name] = source = path.read_bytes()
            if code := try_compile(source, archive_name):
                wanted |= imported_by(code) - seen
    return sources


def try_compile(source: bytes, name: str) -> CodeType | None:
    try:
        return compile(source, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):  # A package may hold a broken file that nothing imports.
        return None


def _files_of(name: str) -> Iterator[tuple[str, Path]]:
    """The archive name and path of each source file of a top-level module or package, if it is the caller's own."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # The module was made at run time, and has no file.
        return
    if spec and spec.submodule_search_locations is not None:
        for folder in map(Path, filter(_is_own_path, spec.submodule_search_locations)):
            # Compiled extensions are not sent, and the Python half alone would hide a whole copy on the nodes.
            if any(folder.rglob("*.so")):
                return
            for path in folder.rglob("*.py"):
                relative = path.relative_to(folder)
                if path.is_file() and all(part.isidentifier() for part in relative.parent.parts):
                    yield f"{name}/{relative.as_posix()}", path
    elif spec and spec.origin and spec.origin.endswith(".py") and _is_own_path(spec.origin):
        yield f"{name}.py", Path(spec.origin)
