"""Class names and colours."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass

from dbnn_ros.util.errors import SettingError, did_you_mean

VOID = 255
"""The id of a pixel that has no label."""
ANOMALY = 254
"""In training, the label of an object of no known class."""
MAX_CLASSES = 254
"""Ids are bytes, and both ``unknown`` (after the last class) and void need one."""
VERGE = "verge"
"""The class of level ground that looks unlike any that was driven on. Where it is safe, it has a cost."""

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
        return cls(tuple(names), tuple(given[i] or usual_colour(name, i) for i, name in enumerate(names)))

    @property
    def mask_names(self) -> list[str]:
        """The name of each id in the mask. Where a class is called unknown, ours is told apart."""
        return [*self.names, "unknown" if self.find("unknown") is None else "dbnn_unknown"]

    def ids(self, names: Sequence[str], what: str) -> tuple[int, ...]:
        """The ids of ``names``, which the setting or option ``what`` gave.

        The list may have been split at its commas, so a name such as 'road, route' can span several entries.
        """
        known = {_folded([name]): index for index, name in enumerate(self.names)}
        ids, rest = [], [name.strip() for name in names]
        while rest:
            count = next((n for n in range(len(rest), 0, -1) if _folded(rest[:n]) in known), 0)
            if not count:
                hint = did_you_mean(rest[0], self.names) or f"; it has {', '.join(self.names)}"
                raise SettingError(f"{what}: the model has no class '{rest[0]}'{hint}")
            ids.append(known[_folded(rest[:count])])
            del rest[:count]
        return tuple(ids)

    def find(self, name: str) -> int | None:
        """The id of a name, whatever its letter case."""
        folded = [known.lower() for known in self.names]
        return folded.index(name.lower()) if name.lower() in folded else None


def _folded(parts: Sequence[str]) -> tuple[str, ...]:
    return tuple(part.strip() for part in ",".join(parts).lower().split(","))


def usual_colour(name: str, index: int) -> Colour:
    """For a class that is given none."""
    if name.lower() in _FAMILIAR:
        return _FAMILIAR[name.lower()]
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
