"""Reading a batch script, as far as that is the same on all schedulers, and making a job of it."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from cerulean_async.errors import InvalidInputError
from cerulean_async.jobs import BatchScript, Fallback, JobSpec, ResourceSpec, ScriptSpec, check_arguments
from cerulean_async.schedulers.dialects.options.directives import Syntax, prefix_of, split
from cerulean_async.schedulers.dialects.placeholders import Placeholder, render
from cerulean_async.schedulers.dialects.values import parse_indices
from cerulean_async.terminals import quote, quote_path

_SUBMIT_FILE = re.compile(r"^ *executable *=.*^ *queue\b", re.IGNORECASE | re.MULTILINE | re.DOTALL)


@attrs.frozen
class Directives:
    """The words of a script's directives, and warnings about the lines that do not count."""

    words: tuple[str, ...]
    warnings: tuple[str, ...]
    also_read: str = ""
    """The lines with the `also_reads` prefix of its syntax."""


def read_directives(script: BatchScript, syntax: Syntax | None, title: str) -> Directives:
    """Read the lines that the scheduler would read. As there, `$VAR` and `~` are plain text."""
    lines = script.text.split("\n")
    commands = (number for number, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#"))
    top = next(commands, len(lines))
    own = list(_own_lines(lines, syntax)) if syntax else []
    counted = [number for number in own if syntax and _counts(lines[number], number < top, syntax)]
    foreign = [prefix for line in lines[:top] if (prefix := prefix_of(line.strip()))]
    foreign = [prefix for prefix in dict.fromkeys(foreign) if not syntax or prefix != syntax.prefix]
    if foreign and not counted:
        raise InvalidInputError("script", f"its {foreign[0]} lines are for another scheduler, and not for {title}")
    if not script.text.startswith("#!") and _SUBMIT_FILE.search(script.text[:8192]):
        raise InvalidInputError("script", f"it is a submit file for HTCondor, and not a script for {title}")
    warnings = [
        f"The {prefix} lines in {script.path} are another scheduler's, and are ignored"
        for prefix in foreign
        if not syntax or prefix != syntax.also_reads
    ]
    if ignored := set(own) - set(counted):
        where = "is indented" if min(ignored) < top else "comes after the first command"
        warnings.append(f"{title} ignores the directive in line {min(ignored) + 1} of {script.path}, which {where}")
    if not syntax:
        return Directives((), tuple(warnings))
    # The other lines are left blank, so that an error has the right line number.
    kept = set(counted)
    text = "\n".join(line if number in kept else "" for number, line in enumerate(lines[: max(kept, default=0) + 1]))
    also_read = "".join(f"{line}\n" for line in lines[:top] if syntax.also_reads and line.startswith(syntax.also_reads))
    return Directives(words_in(text, syntax), tuple(warnings), also_read)


def words_in(lines: str, syntax: Syntax) -> tuple[str, ...]:
    return split(lines, attrs.evolve(syntax, expands=False)).texts or ()


def _own_lines(lines: Sequence[str], syntax: Syntax) -> Iterator[int]:
    old = rf"|{re.escape(syntax.old_prefix)}[ \t]+-" if syntax.old_prefix else ""
    directive = re.compile(rf"[ \t]*(?:{re.escape(syntax.prefix)}{old})")
    return (number for number, line in enumerate(lines) if directive.match(line))


def _counts(line: str, is_at_top: bool, syntax: Syntax) -> bool:
    return (is_at_top or syntax.reads_whole_script) and (line.startswith("#") or syntax.reads_indented)


def interpreter_of(script: BatchScript) -> list[str]:
    """Return the program in the `#!` line, if there is one. As for the kernel, all behind it is one argument."""
    first_line = script.text.partition("\n")[0]
    return first_line[2:].strip().split(maxsplit=1) if first_line.startswith("#!") else []


def submit_directory(script: BatchScript) -> str:
    """Return the folder in which the user would have typed the scheduler's command."""
    return path_in("~", script.working_directory or "~")


def path_in(folder: str, path: str) -> str:
    """Return a path that starts at the root or the home. A relative one is taken from `folder`."""
    whole = path if path.partition("/")[0] == "~" else posixpath.join(folder, path)
    return re.sub(r"/+\.?(?=/|$)", "", whole) or "/"


def checked_indices(indices: str, option: str, lowest: int = 0) -> str:
    """Return an array's indices without its throttle, or raise if they cannot be read."""
    try:
        if re.fullmatch(r"[0-9,:%-]+", indices) and min(parse_indices(indices)) >= lowest:
            return indices.partition("%")[0]
    except ValueError:
        pass
    raise InvalidInputError("script", f"{option} {indices[:80]!r} names no indices, such as {lowest}-9")


def input_setup(path: str | None, directory: str, variables: Mapping[Placeholder, str]) -> list[str]:
    """Return bash that names the job's input file. `variables` are what its placeholders are within the job."""
    if not path:
        return []
    path = path_in(directory, path)
    home = "~/" if path.startswith("~/") else ""
    return [f"cr_stdin={home}{render(path.removeprefix(home), variables, lambda text: text and quote(text))}"]


def script_job(
    script: BatchScript,
    read: ScriptSpec,
    *,
    start: str,
    directory: str = "",
    variables: Mapping[str, str] | None = None,
    setup: Sequence[str] = (),
    warnings: Sequence[str] = (),
) -> JobSpec:
    """Return the job that runs the script from its record.

    Args:
        start: Bash for the words that stand between `exec` and the script's path.
        directory: Where it runs. Default: the folder of the submit.
        variables: Paths that the scheduler would give to the script, by the name of their variable.
        setup: Bash that gives the script whatever else it would find under the scheduler's own command.
    """
    check_arguments(script.arguments)
    lines = [*(f"export {name}={_path_word(path)}" for name, path in (variables or {}).items()), *setup]
    return JobSpec(
        name=Fallback(posixpath.basename(script.path)),
        command=f'exec {start} "$cr_root/jobs/$cr_tag/script"',
        arguments=script.arguments,
        working_directory=directory or submit_directory(script),
        setup="\n".join(lines),
        script=read,
        resources=ResourceSpec(),
        size=len(script.text),
        set_fields={"script": script.text, "arguments": script.arguments, "folder": submit_directory(script)},
        warnings=tuple(warnings),
    )


def _path_word(path: str) -> str:
    return "~" if path == "~" else quote_path(path)
