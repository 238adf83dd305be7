"""Class names and colours."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dbnn_ros.errors import SourceError

VOID = 255
"""The id of a pixel that has no label."""
MAX_CLASSES = 254
"""Ids are bytes, and both ``unknown`` (after the last class) and void need one."""

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Classes:
    """Names and RGB colours, in the order of their ids."""

    names: tuple[str, ...]
    colours: tuple[Colour, ...]

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def named(cls, names: Sequence[str], colours: Sequence[Colour | None] = ()) -> Classes:
        """Check the names and give a colour to each class that has none.

        A single name is that of a binary model's foreground.
        """
        if len(names) == 1:
            names, colours = ["background", *names], [(0, 0, 0), *(colours or [None])]
        if not 2 <= len(names) <= MAX_CLASSES:
            raise ValueError(f"there must be 2 to {MAX_CLASSES} classes, not {len(names)}")
        folded = [name.lower() for name in names]
        for name in folded:
            if folded.count(name) > 1:
                raise ValueError(f"the class '{name}' is named twice")
        given = list(colours) or [None] * len(names)
        return cls(
            tuple(names),
            tuple(given[i] or _FAMILIAR.get(name) or _distinct(i) for i, name in enumerate(folded)),
        )

    def find(self, name: str) -> int | None:
        """The id of a name, whatever its letter case."""
        folded = [known.lower() for known in self.names]
        return folded.index(name.lower()) if name.lower() in folded else None


def _distinct(index: int) -> Colour:
    hue = index * 0.618034 % 1.0
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.85 - 0.3 * (index % 2), 0.95 - 0.2 * (index % 3))
    return round(255 * red), round(255 * green), round(255 * blue)


_FAMILIAR: dict[str, Colour] = {
    "sky": (110, 175, 230),
    "building": (120, 100, 90),
    "pole": (235, 225, 160),
    "road": (128, 64, 128),
    "pavement": (225, 150, 215),
    "tree": (80, 150, 50),
    "sign": (250, 200, 0),
    "fence": (170, 160, 175),
    "car": (20, 40, 190),
    "pedestrian": (230, 25, 50),
    "bicyclist": (0, 215, 200),
}
CAMVID = Classes.named(list(_FAMILIAR))


def read_text(path: Path) -> str:
    """A text file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark."""
    data = path.read_bytes()
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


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
