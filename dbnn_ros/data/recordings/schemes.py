"""What the ids and colours of a data set's labels mean."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dbnn_ros.data.class_list import Entry, read_entries
from dbnn_ros.util.classes import CAMVID, VOID, Colour, usual_colour
from dbnn_ros.util.errors import SourceError


@dataclass(frozen=True)
class Scheme:
    """``names`` is in the order of the ids, with an empty name for an id that must not occur.

    ``members`` gives, for a label, what a model with other classes calls the same things, the nearest first.
    """

    names: tuple[str, ...]
    colours: tuple[Colour, ...] = ()
    members: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


# The 19 scored classes of Cityscapes by their ``labelIds``, each with its colour and the nearest CamVid
# class.
_CITYSCAPES = {
    7: ("road", (128, 64, 128), "road"),
    8: ("sidewalk", (244, 35, 232), "pavement"),
    11: ("building", (70, 70, 70), "building"),
    12: ("wall", (102, 102, 156), "building"),
    13: ("fence", (190, 153, 153), "fence"),
    17: ("pole", (153, 153, 153), "pole"),
    19: ("traffic light", (250, 170, 30), "sign"),
    20: ("traffic sign", (220, 220, 0), "sign"),
    21: ("vegetation", (107, 142, 35), "tree"),
    22: ("terrain", (152, 251, 152), "tree"),
    23: ("sky", (70, 130, 180), "sky"),
    24: ("person", (220, 20, 60), "pedestrian"),
    25: ("rider", (255, 0, 0), "bicyclist"),
    26: ("car", (0, 0, 142), "car"),
    27: ("truck", (0, 0, 70), "car"),
    28: ("bus", (0, 60, 100), "car"),
    31: ("train", (0, 80, 100), "car"),
    32: ("motorcycle", (0, 0, 230), "bicyclist"),
    33: ("bicycle", (119, 11, 32), "bicyclist"),
}
_AS_CAMVID = {name: (coarse,) for name, _, coarse in _CITYSCAPES.values()}
_AS_CITYSCAPES = {
    coarse: tuple(name for name, own in _AS_CAMVID.items() if own == (coarse,)) for coarse in CAMVID.names
} | {"sign": ("traffic sign", "traffic light")}

CAMVID_SCHEME = Scheme((*CAMVID.names, "void"), members=_AS_CITYSCAPES)
CITYSCAPES_SCHEME = Scheme(
    tuple(_CITYSCAPES[index][0] if index in _CITYSCAPES else "void" for index in range(34)),
    members=_AS_CAMVID,
)
BUILT_IN = {
    "camvid": CAMVID_SCHEME,
    "cityscapes": CITYSCAPES_SCHEME,
    "cityscapes-train": Scheme(
        tuple(_AS_CAMVID), tuple(colour for _, colour, _ in _CITYSCAPES.values()), _AS_CAMVID
    ),
    "drivable": Scheme(("other", "road")),
    "obstacles": Scheme(("other", "obstacle"), members={"obstacle": ("unknown",)}),
}


def read_scheme(path: Path) -> Scheme:
    """A class file, or where there is no such file, one of the built-in schemes by name."""
    if not path.is_file() and str(path).lower() in BUILT_IN:
        return BUILT_IN[str(path).lower()]
    if not path.exists():
        raise SourceError(f"--label-classes {path} is neither a file nor one of {', '.join(BUILT_IN)}")
    entries = {index: entry for index, entry in read_entries(path).items() if index not in (-1, VOID)}
    if not entries or not entries.keys() <= set(range(VOID)):
        raise SourceError(f"cannot use the class file {path}: its ids must run from 0 to {VOID - 1}")
    if list(entries) == [0]:  # As for a binary model, a single name is that of the foreground.
        entries = {0: Entry("background", (0, 0, 0)), 1: entries[0]}
    ordered = [entries.get(index, Entry("", None)) for index in range(max(entries) + 1)]
    colours = tuple(entry.colour or usual_colour(entry.name, index) for index, entry in enumerate(ordered))
    return listed_scheme(tuple(entry.name for entry in ordered), colours)


def listed_scheme(names: tuple[str, ...], colours: tuple[Colour, ...]) -> Scheme:
    """A list with the names of Cityscapes or of CamVid is taken to mean by them what that data set does."""
    folded = set(map(str.lower, names))
    if {"sidewalk", "vegetation", "person"} <= folded:
        return Scheme(names, colours, _AS_CAMVID)
    return Scheme(names, colours, _AS_CITYSCAPES if set(CAMVID.names) <= folded else {})
