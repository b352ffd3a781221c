"""Read a CSV parameter file as spreadsheets save it and as people type it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from cerulean_async.campaigns.documents import read_text
from cerulean_async.errors import InvalidInputError

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_EXCEL_HINT = re.compile(r"sep=(.)\n", re.IGNORECASE)
_HEADER = re.compile(r'^.*[^\s,;|"].*$', re.MULTILINE)
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9.]+,[0-9]+([eE][-+]?[0-9]+)?")


def read_table(path: Path) -> Iterator[dict[str, str]]:
    """Yield each row as a mapping from the header's names to text."""
    text = read_text(path)
    if hint := _EXCEL_HINT.match(text):
        text = text[hint.end() - 1 :]
    if not (first := _HEADER.search(text)):
        raise InvalidInputError(str(path), "is empty; it needs a header row that names the parameters")
    delimiter = hint[1] if hint else _delimiter(path, first[0], text[first.end() :])
    # Values keep their spaces, unless the header shows that the file is padded for the eye.
    padded = f"{delimiter} " in first[0] or f" {delimiter}" in first[0]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=padded, strict=True)
    rows = (row for row in reader if "".join(row).strip())
    try:
        names = _names(next(rows, []))
        for row in rows:
            yield _row(names, [cell.strip() for cell in row] if padded else row, delimiter)
    except csv.Error as error:
        problem = f"is not valid CSV ({error}); check its quotes"
        raise InvalidInputError(f"{path}, line {reader.line_num}", problem) from None
    except ValueError as error:
        raise InvalidInputError(f"{path}, line {reader.line_num}", str(error)) from None


def _delimiter(path: Path, header: str, body: str) -> str:
    def within(line: str) -> list[str]:
        bare = re.sub(r'"[^"]*"', "", line)
        return [delimiter for delimiter in _DELIMITERS if delimiter in bare]

    found = within(header)
    if len(found) > 1:
        kinds = " and ".join(_DELIMITERS[delimiter] for delimiter in found)
        raise InvalidInputError(str(path), f"its header has {kinds}; quote the names that hold one")
    if not found and (lines := [line for line in body.split("\n") if line.strip()]):
        for delimiter in within(lines[0]):
            if all(delimiter in line for line in lines):
                raise InvalidInputError(
                    str(path),
                    f"its first row has one column, but every other has {_DELIMITERS[delimiter]}; "
                    "remove any title above the header, or quote the values",
                )
    return found[0] if found else ","


def _names(header: list[str]) -> list[str]:
    names = [name.strip() for name in header]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"the column {name!r} is given twice")
    while names and not names[-1]:
        names.pop()
    return names


def _row(names: list[str], cells: list[str], delimiter: str) -> dict[str, str]:
    if len(cells) < len(names):
        raise ValueError(f"has {len(cells)} of the header's {len(names)} columns")
    row = {}
    for column, cell in enumerate(cells):
        if column < len(names) and names[column]:
            row[names[column]] = cell
        elif cell.strip():
            raise ValueError(
                f"column {column + 1} has a value but no name; the first row must name every "
                f"column, and a value that holds {_DELIMITERS.get(delimiter, delimiter)} needs quotes"
            )
        if delimiter != "," and _DECIMAL_COMMA.fullmatch(cell):
            raise ValueError(
                f"{cell!r} may be a number with a decimal comma; write it with a point, or, "
                "if the comma is meant, separate the columns with commas"
            )
    if all(name == cell.strip() for name, cell in row.items()):
        raise ValueError("repeats the header; remove that row")
    return row
