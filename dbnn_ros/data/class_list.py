"""The file in which a user names a model's or a data set's classes."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from dbnn_ros.util.classes import Classes, Colour
from dbnn_ros.util.errors import SourceError
from dbnn_ros.util.text import read_text

_FORMS = "'name', 'name R G B', 'R G B name', 'ID name', 'ID name R G B' or 'name, ID'"
_GAP = r"[\s,;:=]+"
_NAME, _ID = r"(?P<name>.*?[^\W\d_].*?)", r"(?P<id>-?\d+)(?:\.0+)?"
_COLOUR = r"(?P<colour>\d+[\s,;]+\d+[\s,;]+\d+|#[0-9a-fA-F]{6})"
_WITH_NUMBERS = (
    f"{_COLOUR}{_GAP}{_NAME}",
    f"{_ID}\\.?{_GAP}{_NAME}(?:{_GAP}{_COLOUR})?",
    f"(?P<name>\\D+?){_GAP}{_ID}(?:{_GAP}{_COLOUR})?",
)
"""A file has one of these forms only if every line has it."""
_PLAIN = f"(?P<name>.+?)(?:{_GAP}{_COLOUR})?"
_HEADINGS = re.compile(
    r"(?:(?:class|label|category|train|pixel|id|index|value|name|colou?r|rgb|hex|red|green|blue|[rgb])"
    r"[\s,;:_]*)+",
    re.IGNORECASE,
)
_STRUCTURED = {".json": "JSON", ".yaml": "YAML", ".yml": "YAML", ".xml": "XML", ".pbtxt": "a protobuf"}
_LONGEST_LINE = 200


class Entry(NamedTuple):
    name: str
    colour: Colour | None


def read_classes(path: Path) -> Classes:
    """A model's classes, which must have every id from 0."""
    entries = read_entries(path)
    try:
        if gaps := set(range(len(entries))) - entries.keys():
            raise ValueError(f"it names no class for the id {min(gaps)}; a model's ids count from 0")
        ordered = [entries[index] for index in range(len(entries))]
        return Classes.named([entry.name for entry in ordered], [entry.colour for entry in ordered])
    except ValueError as error:
        raise SourceError(f"cannot use the class file {path}: {error}") from error


def read_entries(path: Path) -> dict[int, Entry]:
    """By id, which is the line's place where the file gives none. A name may come twice."""
    try:
        text = read_text(path)
        if form := _STRUCTURED.get(path.suffix.lower()) or ("JSON" if re.match(r"\s*[\[{]", text) else None):
            raise ValueError(f"it is {form}; write one class a line, as {_FORMS}")
        return _entries(_class_lines(text))
    except (OSError, ValueError) as error:
        raise SourceError(f"cannot use the class file {path}: {error}") from error


def _class_lines(text: str) -> list[str]:
    """Without comments, quotes, a row of headings, and labelme's entry for what has no id."""
    if any(len(line) > _LONGEST_LINE for line in text.splitlines() if not line.startswith("#")):
        raise ValueError(f"a line is over {_LONGEST_LINE} characters long; write one class a line")
    lines = [
        re.sub(r"^\s*#.*|\s#(?![0-9a-fA-F]{6}\b)(?!\d+\s*$).*", "", line).replace('"', "").strip(" \t,;:")
        for line in text.splitlines()
    ]
    lines = [line for line in lines if line and line != "__ignore__"]
    if lines and _HEADINGS.fullmatch(lines[0]) and re.search(r"(?i)name|class|label", lines[0]):
        del lines[0]
    if not lines:
        raise ValueError("it names no class")
    return lines


def _entries(lines: list[str]) -> dict[int, Entry]:
    # Four numbers that end in 255 on every line are a colour and its alpha, and no id and a colour.
    if all(re.fullmatch(rf"\D+?{_GAP}(?:\d+[\s,;]+){{3}}255", line) for line in lines):
        lines = [line[:-3].rstrip(" \t,;") for line in lines]
    for form in (*_WITH_NUMBERS, _PLAIN):
        rows = [match.groupdict() for line in lines if (match := re.fullmatch(form, line))]
        # In 'lane 1' and 'lane 2', the numbers belong to the names.
        names = [row["name"].lower() for row in rows if row["name"].lower() != "void"]
        if len(rows) == len(lines) and (form is not _WITH_NUMBERS[2] or len(set(names)) == len(names)):
            break
    entries: dict[int, Entry] = {}
    for place, (line, row) in enumerate(zip(lines, rows, strict=True)):
        has_cells = form is not _PLAIN and re.search(r"[,;]\S", row["name"])
        if has_cells or re.search(r"[,;\t]\s*\d|^\d+\s*[,;\t]|(?:^|\s)\d+\s+\d+(?:\s|$)", row["name"]):
            raise ValueError(
                f"'{line}' has columns that are not known, or other lines lack them; write every line alike, "
                f"as {_FORMS}"
            )
        if re.search(r"[\x00-\x08\x0e-\x1f]", line):
            raise ValueError(f"{line!r} has a control character")
        index = int(row.get("id") or place)
        if index in entries:
            raise ValueError(f"the id {index} is given twice")
        entries[index] = Entry(" ".join(row["name"].split()), _colour(row["colour"], line))
    return entries


def _colour(text: str | None, line: str) -> Colour | None:
    if text is None:
        return None
    red, green, blue = bytes.fromhex(text[1:]) if text[0] == "#" else map(int, re.findall(r"\d+", text))
    if max(red, green, blue) > 255:
        raise ValueError(f"the colour in '{line}' goes past 255")
    return red, green, blue
