"""Read a CSV parameter file as spreadsheets save it and as people type it."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from cerulean_async.campaigns.config.documents import read_text
from cerulean_async.campaigns.values import NUMBER, summary
from cerulean_async.errors import InvalidInputError

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_EXCEL_SEPARATOR = re.compile(r"sep=(.)\n", re.IGNORECASE)
_LINE_WITH_CONTENT = re.compile(r'^.*[^\s,;|"].*$', re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9.]+,[0-9]+([eE][-+]?[0-9]+)?")
_TOTALS = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
_MAX_LINES_ABOVE_HEADER = 100


def read_table(path: Path, used: Collection[str]) -> Iterator[dict[str, str]]:
    """Yield each row as a mapping from the header's names to text. `used` holds the stage's placeholders."""
    text = read_text(path)
    if hint := _EXCEL_SEPARATOR.match(text):
        text = text[hint.end() - 1 :]
    if not (first := _LINE_WITH_CONTENT.search(text)):
        raise InvalidInputError(str(path), "is empty; it needs a header row that names the parameters")
    _refuse_lines_above_header(path, text, used)
    delimiter = hint[1] if hint else _delimiter(path, first[0], text[first.end() :])
    # Values keep their spaces, unless the header shows that the file is padded to line up its columns.
    padded = f"{delimiter} " in first[0] or f" {delimiter}" in first[0]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=padded, strict=True)
    rows = (row for row in reader if "".join(row).strip())
    try:
        header = _column_names(next(rows, []))
        names = _match_placeholders(header, used)
        for row in rows:
            yield _row(header, names, [cell.strip() for cell in row] if padded else row, delimiter)
    except csv.Error as error:
        problem = f"is not valid CSV ({error}); check its quotes"
        raise InvalidInputError(f"{path}, line {reader.line_num}", problem) from None
    except ValueError as error:
        raise InvalidInputError(f"{path}, line {reader.line_num}", str(error)) from None


def suspicious_rows(rows: Sequence[dict[str, str]]) -> Iterator[str]:
    """Describe a first row that looks like units, and a last that looks like totals. Either may be a real task."""

    def is_number(cell: str) -> bool:
        return bool(NUMBER.fullmatch(cell.strip()))

    if len(rows) < 3:
        return
    first, last = rows[0], rows[-1]
    above_numbers = any(all(is_number(row[name]) for row in rows[1:]) for name in first)
    if above_numbers and not any(map(is_number, first.values())):
        yield f"its first row ({summary(first)}) has no numbers, unlike the others, and may hold units"
    if any(_TOTALS.fullmatch(cell) and all(row[name] != cell for row in rows[:-1]) for name, cell in last.items()):
        yield f"its last row ({summary(last)}) may hold totals"


def _refuse_lines_above_header(path: Path, text: str, used: Collection[str]) -> None:
    """Name comments or a title above the header as the cause, before they are taken for the columns' names."""
    lines = [line[0] for line in itertools.islice(_LINE_WITH_CONTENT.finditer(text), _MAX_LINES_ABOVE_HEADER)]
    wanted = set(map(_normalised, used))
    cells = [set(map(_normalised, re.split(r"[,;\t|]", line))) for line in lines]
    if wanted and wanted <= cells[0]:  # The first line names every placeholder, so it is the header.
        return
    if _is_comment(lines):
        problem = (
            f"starts with the comment {lines[0][:60]!r}; CSV has no comments, so remove the lines above the header"
        )
        raise InvalidInputError(str(path), problem)
    if wanted.isdisjoint(cells[0]):
        for line, names in zip(lines, cells, strict=True):
            if wanted and wanted <= names:
                problem = f"starts with {lines[0][:60]!r}; remove any title above the header, {line[:60]!r}"
                raise InvalidInputError(str(path), problem)


def _is_comment(lines: list[str]) -> bool:
    """Whether the first line is a comment, and not a header such as `#,rate` or NumPy's `# rate,seed`."""

    def width(line: str) -> int:
        return len(re.findall(r"[,;\t|]", re.sub(r'"[^"]*"', "", line)))

    marked = [line.lstrip(' "').startswith("#") for line in lines]
    if not marked[0] or all(marked):
        return False
    return marked[1] or ": " in lines[0] or width(lines[0]) != width(lines[1])


def _normalised(name: str) -> str:
    """Return a name without the differences of case, spacing and punctuation."""
    return re.sub(r'[\s_"#-]+', "_", unicodedata.normalize("NFC", name)).strip("_").casefold()


def _match_placeholders(names: list[str], used: Collection[str]) -> list[str]:
    """Rename a column such as `RATE` to the placeholder `rate`, if no column has that exact name."""
    renamed = list(names)
    for placeholder in used:
        if placeholder not in names:
            fitting = [
                name for name in renamed if name and name not in used and _normalised(name) == _normalised(placeholder)
            ]
            if len(fitting) > 1:
                raise ValueError(f"{{{{{placeholder}}}}} could mean the column {fitting[0]!r} or {fitting[1]!r}")
            if fitting:
                renamed[renamed.index(fitting[0])] = placeholder
    return renamed


def _delimiter(path: Path, header: str, body: str) -> str:
    """Return the delimiter that the header shows. A file with one column counts as separated by commas."""

    def delimiters_in(line: str) -> list[str]:
        bare = re.sub(r'"[^"]*"', "", line)
        return [delimiter for delimiter in _DELIMITERS if delimiter in bare]

    found = delimiters_in(header)
    if len(found) > 1:
        kinds = " and ".join(_DELIMITERS[delimiter] for delimiter in found)
        raise InvalidInputError(str(path), f"its header has {kinds}; quote the names that hold one")
    if not found and (lines := [line for line in body.split("\n") if line.strip()]):
        for delimiter in delimiters_in(lines[0]):
            if all(delimiter in line for line in lines):
                raise InvalidInputError(
                    str(path),
                    f"its first row has one column, but every other has {_DELIMITERS[delimiter]}; "
                    "remove any title above the header, or quote the values",
                )
    return found[0] if found else ","


def _column_names(header: list[str]) -> list[str]:
    names = [name.strip() for name in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"the column {name!r} is given twice")
    while names and not names[-1]:
        names.pop()
    return names


def _row(header: list[str], names: list[str], cells: list[str], delimiter: str) -> dict[str, str]:
    """Check a row, and return its cells by name. `header` has the names as the file spells them."""
    if len(cells) < len(names):
        raise ValueError(f"has {len(cells)} of the header's {len(names)} columns")
    row = {}
    for column, cell in enumerate(cells):
        if column < len(names) and names[column]:
            row[names[column]] = cell
        elif cell.strip():
            raise ValueError(
                f"column {column + 1} has a value but no name; the first row must name every column and be no title, "
                f"and a value that holds {_DELIMITERS.get(delimiter, delimiter)} needs quotes"
            )
        if delimiter != "," and _DECIMAL_COMMA.fullmatch(cell):
            raise ValueError(
                f"{cell!r} may be a number with a decimal comma; write it with a point, or, "
                "if the comma is meant, separate the columns with commas"
            )
    if all(cell.strip() in spellings for cell, *spellings in zip(cells, header, names, strict=False)):
        raise ValueError("repeats the header; remove that row")
    return row
