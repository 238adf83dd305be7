"""The file in which a user names a model's or a data set's classes."""

from __future__ import annotations

from pathlib import Path

from dbnn_ros.classes import Classes, Colour
from dbnn_ros.errors import SourceError
from dbnn_ros.files.text import read_text


def read_classes(path: Path) -> Classes:
    """Read one class a line: its name, and optionally its colour as three numbers after it."""
    names: list[str] = []
    colours: list[Colour | None] = []
    try:
        for line in read_text(path).splitlines():
            words = line.split()
            if not words or words[0].startswith("#"):
                continue
            colour = None
            if len(words) > 3 and all(word.isdigit() for word in words[-3:]):
                colour = (int(words[-3]), int(words[-2]), int(words[-1]))
                if max(colour) > 255:
                    raise ValueError(f"the colour in '{line.strip()}' goes past 255")
                words = words[:-3]
            names.append(" ".join(words))
            colours.append(colour)
        return Classes.named(names, colours)
    except (OSError, ValueError) as error:
        raise SourceError(f"cannot use the class file {path}: {error}") from error
