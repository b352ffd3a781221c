"""Reading a caller's own options as Grid Engine's qsub does."""

from collections.abc import Iterator, Sequence

from cerulean_async.errors import InvalidInputError
from cerulean_async.schedulers.dialects import FIELD, Placeholder, Syntax
from cerulean_async.schedulers.dialects.qsub_family import (
    PastedQsubOptions,
    QsubOption,
    last_values,
    plain_path,
    read_path,
    untraceable,
    warnings_about,
    words_of,
)

# The variables that a node expands in the names of output files. A name needs no end, so $JOB_NAME_$JOB_ID works.
PATH_VARIABLES = {
    "JOB_ID": Placeholder.NUMBER,
    "JOB_NAME": Placeholder.NAME,
    "TASK_ID": Placeholder.INDEX_FROM_ONE,
    "HOSTNAME": Placeholder.HOST,
    "USER": Placeholder.USER,
}
PLACEHOLDERS = {name: part.mark() for name, part in PATH_VARIABLES.items()}
_NAMES = "|".join(PLACEHOLDERS)
SYNTAX = Syntax(
    prefix="#$",
    backslash="is text",
    comment="is anywhere",
    reads_whole_script=True,
    path_variables=rf"\$(?:{_NAMES})|\$\{{(?:{_NAMES})\}}",
)

# Each variant has options of its own. One that is not here takes the words up to the next option.
_WITH_VALUE = "-A -b -C -e -hold_jid -i -j -js -l -M -m -N -o -P -p -q -r -S -sync -t -tc -v -w -wd"
_VALUE_COUNTS = {
    **dict.fromkeys(("-clear", "-cwd", "-h", "-hard", "-notify", "-soft", "-terse", "-V"), 0),
    **dict.fromkeys(_WITH_VALUE.split(), 1),
    "-pe": 2,
}
_YES_OR_NO = ("-b", "-j", "-r", "-sync")
# The submit sets these itself.
_NOT_PASSED_ON = ("-N", "-wd", "-cwd", "-i", "-o", "-e", "-j", "-r", "-S", "-C", "-b", "-terse")


def parse(words: Sequence[str]) -> Iterator[QsubOption]:
    """Yield the options in these words."""
    at = 0
    while at < len(words):
        flag = words[at]
        if not flag.startswith("-") or not flag.strip("-"):
            raise InvalidInputError(FIELD, f"{flag[:80]!r} is no option of qsub; quote a value that has spaces")
        end = at + 1 + _VALUE_COUNTS.get(flag, 0)
        while flag not in _VALUE_COUNTS and end < len(words) and not words[end].startswith("-"):
            end += 1
        if end > len(words):
            raise InvalidInputError(
                FIELD, f"{flag} needs {'a name and a number of slots' if flag == '-pe' else 'a value'}"
            )
        yield QsubOption(flag, tuple(words[at + 1 : end]))
        at = end


def read(words: Sequence[str]) -> PastedQsubOptions:
    """Check the options, and take out what the engine must know."""
    options: list[QsubOption] = []
    for option in parse(words):
        _check(option)
        if option.flag == "-clear":  # It undoes the options before it, and the site's defaults.
            options.clear()
        options.append(QsubOption("-wd", ("",)) if option.flag == "-cwd" else option)
    values = last_values(options)
    joined = _is_yes(values.get("-j", ""))
    return PastedQsubOptions(
        options=words_of([option for option in options if option.flag not in _NOT_PASSED_ON]),
        name=values.get("-N"),
        # Unlike the other paths, this one has no host in front, so the colon keeps all of it.
        working_directory=plain_path(f":{values['-wd']}", PLACEHOLDERS, "-wd") if values.get("-wd") else None,
        stdin_file=plain_path(values.get("-i"), PLACEHOLDERS, "-i"),
        output=read_path(values.get("-o"), PLACEHOLDERS, "o"),
        error=None if joined else read_path(values.get("-e"), PLACEHOLDERS, "e"),
        joined=joined,
        append_output=bool(values.keys() & {"-o", "-e"}),
        rerunnable=_is_yes(values.get("-r", "")),
        sets_process_count="-pe" in values,
        warnings=tuple(warnings_about(values)),
    )


def _check(option: QsubOption) -> None:
    flag, value = option.flag, option.value
    if flag in _YES_OR_NO and value.lower() not in ("y", "yes", "n", "no"):
        raise InvalidInputError(FIELD, f"{flag} takes y or n, not {value[:80]!r}")
    only_verifies = flag in ("-verify", "-help") or (flag == "-w" and value in ("v", "p"))
    if flag == "-t" or only_verifies or (flag in ("-b", "-sync") and _is_yes(value)):
        raise untraceable(flag)


def _is_yes(value: str) -> bool:
    return value.lower() in ("y", "yes")
