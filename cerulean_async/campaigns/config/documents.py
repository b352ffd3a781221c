"""Read YAML and JSON files strictly: no guessed types, no duplicate keys, no unbounded aliases."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from cerulean_async.campaigns.values import NUMBER, Number, as_text
from cerulean_async.errors import InvalidInputError

MAX_FILE_BYTES = 256 * 2**20
MAX_ALIAS_GROWTH = 50_000_000  # How many characters aliases may add to a document.
MAX_DEPTH = 50

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTANTS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_BARE_FRACTION = re.compile(r"(-?)(\.[0-9]+)")
_FENCE_HINT = "remove the ``` lines, which belong to Markdown"
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {None, *(_TAG + name for name in ("int", "float", "bool", "null", "seq", "map"))}


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, without any byte-order mark."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InvalidInputError(str(path), f"is larger than {MAX_FILE_BYTES >> 20} MB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInputError(str(path), f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInputError(f"{path}, line {line}", "is not UTF-8; save it as UTF-8") from None
    if "\0" in text:
        raise InvalidInputError(str(path), "holds NUL bytes, as UTF-16 does; save it as UTF-8")
    return text


def read_document(path: Path) -> Any:
    """Return the data in a JSON file, or else a YAML file."""
    text = read_text(path)
    return _read_json(path, text) if path.suffix.lower() == ".json" else _read_yaml(path, text)


def _read_json(path: Path, text: str) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                raise ValueError(f"the key {key!r} is given twice")
            result[key] = value
        return result

    try:
        return json.loads(text, parse_float=Number, object_pairs_hook=mapping)
    except json.JSONDecodeError as error:
        if not text.strip():
            raise InvalidInputError(str(path), "is empty") from None
        hint = _FENCE_HINT if text.startswith("```", error.pos) else "it allows no comments or trailing commas"
        problem = f"is not valid JSON: {error.msg} at column {error.colno}; {hint}"
        raise InvalidInputError(f"{path}, line {error.lineno}", problem) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(str(path), f"is not valid JSON: {error}") from None


def _read_yaml(path: Path, text: str) -> Any:
    try:
        return _YamlReader(path, yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        # The error's full text is not used, as it may quote a line that holds a secret.
        line = error.problem_mark.line if error.problem_mark else 0
        problem = f"is not valid YAML: {error.problem}"
        lines = text.split("\n")
        source = "".join(lines[line : line + 1])
        if re.match(r" *\t", source):
            problem += "; indent with spaces, not tabs"
        elif "\N{NO-BREAK SPACE}" in "".join(lines[max(0, line - 1) : line + 1]):
            problem += "; this line or the one above has a no-break space, which YAML does not take for a space"
        elif source.startswith("```"):
            problem += f"; {_FENCE_HINT}"
        elif "{{" in source:
            problem += "; put the whole value in quotes"
        raise InvalidInputError(f"{path}, line {line + 1}", problem) from None
    except yaml.YAMLError as error:
        problem = str(error).splitlines()[0]
        raise InvalidInputError(str(path), f"is not valid YAML: {problem}") from None


def _plain_scalar(text: str) -> object:
    """Read a value that has no quotes. Only null, true, false and decimal numbers become anything but text."""
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    if NUMBER.fullmatch(text):
        return Number(text)
    if fraction := _BARE_FRACTION.fullmatch(text):
        return Number("0".join(fraction.groups()))
    return text


class _YamlReader:
    """Builds data straight from the parser's events, in a tenth of the memory of a node tree."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self._path = path
        self._events = events
        self._keys: list[str | int] = []  # The path to the value that is being read.
        self._anchors: dict[str, tuple[Any, int]] = {}  # The value and the size of each.
        self._size = 0  # About how many characters the document has so far, with its aliases expanded.
        self._growth = 0  # How many of those came from aliases.

    def document(self) -> Any:
        result = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event)) is not None:
                if result is not None:
                    raise self._error(event, "starts a second document; remove the --- above it")
                result = value
        return result

    def _value(self, event: Any) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if len(self._keys) > MAX_DEPTH:
            raise self._error(event, f"is nested more than {MAX_DEPTH} deep")
        if event.tag not in _PLAIN_TAGS and event.tag != _TAG + "str":
            raise self._error(event, f"has the tag {event.tag}; put text that starts with ! in quotes")
        size_before = self._size
        self._size += 4  # Even an empty value takes memory.
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self._size += len(event.value)
            is_text = event.style or event.tag == _TAG + "str"
            value = event.value if is_text else _plain_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence()
        else:
            value = self._mapping()
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, "is an alias of nothing above it; put text that starts with * in quotes")
        value, size = self._anchors[event.anchor]
        self._size += size
        self._growth += size
        if self._growth > MAX_ALIAS_GROWTH:
            raise self._error(event, f"aliases expand past the limit of {MAX_ALIAS_GROWTH:,} characters")
        return value

    def _sequence(self) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            self._keys.append(len(items))
            items.append(self._value(event))
            self._keys.pop()
        return items

    def _mapping(self) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if isinstance(event, yaml.CollectionStartEvent):
                raise self._error(event, "a value that starts with {{ must be put in quotes")
            key = self._value(event)
            key = event.value if isinstance(event, yaml.ScalarEvent) else as_text(key)
            self._keys.append(key)
            if key in own:
                raise self._error(event, "is given twice")
            value = self._value(next(self._events))
            if key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise self._error(event, "can only merge mappings")
                    merged = source | merged
            else:
                own[key] = value
            self._keys.pop()
        return merged | own if merged else own

    def _error(self, event: Any, problem: str) -> InvalidInputError:
        keys = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self._keys)
        place = f"{self._path}, line {event.start_mark.line + 1}"
        return InvalidInputError(f"{place}: {keys.removeprefix('.')}" if keys else place, problem)
