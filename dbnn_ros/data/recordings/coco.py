"""Labels as COCO's polygons and run lengths, as CVAT, Label Studio and Roboflow export them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import cv2
import numpy as np

from dbnn_ros.data.recordings.schemes import Scheme
from dbnn_ros.images.codec import check_size
from dbnn_ros.util.classes import VOID, Classes, usual_colour
from dbnn_ros.util.errors import FrameError, SourceError
from dbnn_ros.util.text import read_text

_PLACES = ("annotations/*.json", "result.json", "_annotations.coco.json")
_LEAST_AREA = 30
"""Pixels. A smaller polygon of a draft is more trouble to correct than it is worth."""


def find_coco(folder: Path) -> list[Path]:
    return sorted(file for place in _PLACES for file in folder.glob(place))


class Coco:
    """``stems`` are those of the pictures that have shapes. What no shape covers is void."""

    def __init__(self, files: list[Path]) -> None:
        self._shapes: dict[str, list[tuple[int, Any]]] = defaultdict(list)
        self._sizes: dict[str, tuple[int, int]] = {}
        self._name, ids = files[0], dict[str, int]()
        for file in files:
            try:
                data = json.loads(read_text(file))
                names = {entry["id"]: entry["name"] for entry in data["categories"]}
                stems = {entry["id"]: PureWindowsPath(entry["file_name"]).stem for entry in data["images"]}
                self._sizes |= {stems[e["id"]]: (e["width"], e["height"]) for e in data["images"]}
                for entry in filter(lambda entry: entry.get("segmentation"), data["annotations"]):
                    index = ids.setdefault(names[entry["category_id"]], len(ids))
                    self._shapes[stems[entry["image_id"]]].append((index, entry["segmentation"]))
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
                raise SourceError(f"cannot read {file} as COCO labels: {error!r}") from error
        if not 0 < len(ids) < VOID:
            raise SourceError(
                f"{files[0]} needs polygons or masks of 1 to {VOID - 1} classes; boxes will not do"
            )
        self.stems = set(self._shapes)
        self.scheme = Scheme(tuple(ids), tuple(usual_colour(name, index) for name, index in ids.items()))

    def read(self, stem: str) -> np.ndarray:
        """Ids of the scheme. The smaller of two shapes lies on top."""
        try:
            check_size(*self._sizes[stem])
            shapes, ids = self._shapes[stem], np.full(self._sizes[stem][::-1], VOID, np.uint8)
            for index, shape in sorted(shapes, key=lambda entry: -int(_mask(entry[1], ids).sum())):
                ids[_mask(shape, ids)] = index
        except (ValueError, KeyError, TypeError, FrameError, cv2.error) as error:
            raise SourceError(f"cannot draw the shapes of {stem} in {self._name}: {error}") from error
        return ids


def _mask(shape: Any, like: np.ndarray) -> np.ndarray:
    if isinstance(shape, dict):
        if not isinstance(runs := shape["counts"], list) or sum(runs) != like.size:
            raise ValueError("a mask is compressed, or of another size; export polygons, or masks as PNG")
        return np.repeat(np.arange(len(runs)) % 2 > 0, runs).reshape(like.shape, order="F")
    mask = np.zeros_like(like)
    for corners in shape:
        cv2.fillPoly(mask, [np.rint(np.reshape(corners, (-1, 2))).astype(np.int32)], (1,))
    return mask.view(bool)


def as_coco(labels: Mapping[str, np.ndarray], classes: Classes) -> str:
    """Outlines of the labels of each picture, which is named by its file."""
    images, shapes = [], list[dict[str, Any]]()
    for number, (name, ids) in enumerate(labels.items(), 1):
        images.append({"id": number, "file_name": name, "width": ids.shape[1], "height": len(ids)})
        for index in set(np.unique(ids).tolist()) - {VOID}:
            for outline in _outlines(ids == index):
                shape = {"id": len(shapes) + 1, "image_id": number, "category_id": index + 1, "iscrowd": 0}
                shapes.append(shape | outline)
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(classes.names)]
    return json.dumps({"images": images, "categories": categories, "annotations": shapes})


def _outlines(mask: np.ndarray) -> Iterator[dict[str, Any]]:
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in contours:
        corners, area = cv2.approxPolyDP(contour, 1.5, True), cv2.contourArea(contour)
        if area >= _LEAST_AREA and len(corners) > 2:
            yield {
                "segmentation": [corners.ravel().tolist()],
                "bbox": cv2.boundingRect(corners),
                "area": area,
            }
