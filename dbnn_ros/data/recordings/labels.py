"""Turns label pictures (ids, palette or colour) into a bundle's class ids, matching by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dbnn_ros.data.recordings.label_map import Grouping, LabelSets, label_classes, match
from dbnn_ros.data.recordings.schemes import Scheme
from dbnn_ros.util.classes import VOID, Classes
from dbnn_ros.util.errors import SourceError

_INVALID = -1
_WHITE = 0xFFFFFF


class LabelReader:
    """Reads labels of ``scheme`` (by default, of ``classes``) as ids of ``classes``.

    ``renames`` holds the pairs of ``--map``. Id 255 is always void, and so
    is black unless a class has it. Whatever else does not fit is an error. With ``sets``, as in
    training, a label that stands for several classes is read as the id of that set.
    """

    def __init__(
        self,
        classes: Classes,
        scheme: Scheme | None = None,
        renames: Mapping[str, str] | None = None,
        sets: LabelSets | None = None,
    ) -> None:
        renames = renames or {}
        scheme = _with_numbered_labels(scheme or Scheme(classes.names, classes.colours), renames)
        if sets:
            ids = {name: sets.id_of(group) for name, group in label_classes(classes, scheme, renames).items()}
            self.grouping = Grouping.plain(len(classes))
        else:
            ids, self.grouping = match(classes, scheme, renames)
        self._count = len(scheme.names)
        self._black_is_id = False
        self._by_id = np.full(256, _INVALID, np.int16)
        self._by_id[VOID] = VOID
        self._by_id[: self._count] = [ids.get(name.lower(), _INVALID) for name in scheme.names]
        self._by_colour = {0: VOID} | {
            int(_pack(np.array(colour))): int(self._by_id[index])
            for index, colour in enumerate(scheme.colours)
            if scheme.names[index]
        }

    def survey(self, paths: Sequence[Path]) -> None:
        """Decide from a few of a source's files whether black and 255 are classes or void."""
        self._black_is_id = True
        examples = []
        for path in paths[:: max(1, len(paths) // 12)]:
            examples.append(self.read(path))
            with Image.open(path) as image:
                pixels = np.asarray(image.convert("RGB"))
                if image.mode != "P" and (pixels != pixels[..., :1]).any():
                    self._black_is_id = False
        self.settle(examples, str(paths[0].parent))

    def settle(self, examples: Sequence[np.ndarray], place: str) -> None:
        """Where masks of two classes hold only 0 and 255, the value 255 is the second class."""
        seen = {index for ids in examples for index in np.flatnonzero(np.bincount(ids.ravel())).tolist()}
        if self._count == 2 and seen == {int(self._by_id[0]), VOID} and self._by_id[1] != VOID:
            if _WHITE not in self._by_colour:
                raise SourceError(
                    f"the labels in {place} hold only 0 and {VOID}, and {VOID} means void; save "
                    "the second class as 1, or give it the colour 255 255 255 in the file for --label-classes"
                )
            self._by_id[VOID] = self._by_colour[_WHITE]

    def read(self, path: Path) -> np.ndarray:
        try:
            with Image.open(path) as stored:
                if stored.format == "JPEG":
                    raise ValueError("JPEG changes pixel values; save labels as PNG")
                image = ImageOps.exif_transpose(stored) or stored
                if image.mode == "P":
                    return self._from_palette(image, str(path))
                if image.mode in ("RGBA", "LA"):
                    return self.convert(np.asarray(image.convert("RGB")), str(path))
                return self.convert(np.asarray(image), str(path))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise SourceError(f"cannot read the labels {path}: {error}") from error

    def convert(self, picture: np.ndarray, name: str) -> np.ndarray:
        """H×W ids or H×W×3 colours to class ids."""
        if picture.ndim == 2:
            return self._from_ids(picture, name)
        colours, where = np.unique(_pack(picture), return_inverse=True)
        unlisted = [colour for colour in colours.tolist() if colour not in self._by_colour]
        grey = bool((picture == picture[..., :1]).all())
        if grey and (unlisted or (self._black_is_id and not colours.any())):
            return self._from_ids(picture[..., 0], name)
        if unlisted:
            raise SourceError(
                f"{name} has the colour {tuple(unlisted[0].to_bytes(3, 'big'))}, which is no class's; "
                "list the labels' names and colours in a file for --label-classes"
            )
        ids = np.array([self._by_colour[colour] for colour in colours.tolist()], np.uint8)
        return ids[where].reshape(picture.shape[:2])

    def _from_palette(self, image: Image.Image, name: str) -> np.ndarray:
        """Tools that shrink a PNG renumber its palette, so colours that fit come before indices."""
        indices, colours = np.asarray(image), np.asarray(image.convert("RGB"))
        try:
            by_colour = self.convert(colours, name)
        except SourceError:
            return self._from_ids(indices, name)
        # Where the two readings agree on all else, black is the class of its index and not void.
        by_index, coloured = self._by_id[indices], colours.any(axis=2)
        if (by_index != _INVALID).all() and np.array_equal(by_index[coloured], by_colour[coloured]):
            return by_index.astype(np.uint8)
        return by_colour

    def _from_ids(self, ids: np.ndarray, name: str) -> np.ndarray:
        ids = ids.astype(np.int64)
        mapped = self._by_id[ids.clip(0, 255)]
        unfit = (mapped == _INVALID) | (ids < 0) | (ids > 255)
        if unfit.any():
            raise SourceError(
                f"{name} has the id {ids[unfit].max()}, but ids run from 0 to {self._count - 1}, with "
                f"{VOID} for void; list the labels' classes in a file for --label-classes, with 'void' "
                "on the line of an id to leave out"
            )
        return mapped.astype(np.uint8)


def _with_numbered_labels(scheme: Scheme, renames: Mapping[str, str]) -> Scheme:
    """``--map 17=...`` names a label by its id, which the scheme then need not list."""
    names = dict(enumerate(scheme.names))
    for key in renames:
        if key.isdecimal() and key not in scheme.names and int(key) < VOID:
            names[int(key)] = key
    return replace(scheme, names=tuple(names.get(index, "") for index in range(max(names) + 1)))


def _pack(colours: np.ndarray) -> np.ndarray:
    return colours.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
