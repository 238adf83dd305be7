"""Pictures for people. Colour scales are fixed, so that frames can be compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np

from dbnn_ros.images.resize import resize_labels, resize_mask, resize_picture, size_of
from dbnn_ros.util.classes import Classes

EPISTEMIC_TOP = 0.5
"""Nats at the bright end of the epistemic scale."""
UNKNOWN_COLOUR = (255, 255, 255)

_PANEL_WIDTH = 480
_BAR = 24
_INK, _PAPER = (235, 235, 235), (24, 24, 28)
_SAFE_COLOUR, _HAZARD_COLOUR = np.array((0, 220, 110)), np.array((255, 20, 20))
_COSTLY_COLOUR, _MISSED_COLOUR = (240, 200, 40), (255, 0, 255)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


@cache
def _palette(classes: Classes) -> np.ndarray:
    palette = np.full((256, 1, 3), UNKNOWN_COLOUR, np.uint8)
    palette[: len(classes), 0] = classes.colours
    return palette


def overlay(rgb: np.ndarray, labels: np.ndarray, classes: Classes) -> np.ndarray:
    """Class colours over the frame, at the labels' size. Unknown is white."""
    colours = cv2.applyColorMap(labels, _palette(classes))
    return cv2.addWeighted(resize_picture(rgb, size_of(labels)), 0.4, colours, 0.6, 0)


def _heat(shares: np.ndarray, colour_map: int) -> np.ndarray:
    return cv2.applyColorMap(cv2.convertScaleAbs(shares, alpha=255), colour_map)[..., ::-1]


def _write(canvas: np.ndarray, text: str, x: int, y: int) -> int:
    """Returns where the text ends."""
    cv2.putText(canvas, text, (x, y + 17), _FONT, 0.45, _INK, 1, cv2.LINE_AA)
    return x + cv2.getTextSize(text, _FONT, 0.45, 1)[0][0]


def _titled(picture: np.ndarray, title: str, scale: tuple[int, str] | None = None) -> np.ndarray:
    bar = np.full((_BAR, _PANEL_WIDTH, 3), _PAPER, np.uint8)
    _write(bar, title, 6, 0)
    if scale:
        _write(bar, "0", 276, 0)
        bar[7:18, 290:410] = _heat(np.linspace(0, 1, 120, dtype=np.float32)[None], scale[0])
        _write(bar, scale[1], 416, 0)
    return np.vstack([bar, picture])


@cache
def _legend(classes: Classes, width: int) -> np.ndarray:
    """As many classes as fit in three rows."""
    canvas = np.full((3 * _BAR, width, 3), _PAPER, np.uint8)
    x, y = 6, 0
    for name, colour in [("unknown", UNKNOWN_COLOUR), *zip(classes.names, classes.colours, strict=True)]:
        if x + 20 + cv2.getTextSize(name, _FONT, 0.45, 1)[0][0] > width:
            x, y = 6, y + _BAR
        canvas[y + 6 : y + 19, x : x + 13] = colour
        x = _write(canvas, name, x + 17, y) + 10
    return canvas[: y + _BAR]


def _small(rgb: np.ndarray) -> np.ndarray:
    width, height = size_of(rgb)
    half_height = min(max(round(_PANEL_WIDTH * height / width / 2), 30), 320)
    return resize_picture(rgb, (_PANEL_WIDTH, 2 * half_height))


def beside_truth(rgb: np.ndarray, safe: np.ndarray, unsafe: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """The frame, what is truly safe and unsafe in it, and where the flags are wrong."""
    camera = _small(rgb)

    def marked(strength: float, *layers: tuple[np.ndarray, Any]) -> np.ndarray:
        picture = camera.copy()
        for where, colour in layers:
            inside = resize_mask(where, size_of(camera))
            picture[inside] = (1 - strength) * picture[inside] + strength * np.array(colour)
        return picture

    truth = marked(0.4, (safe, _SAFE_COLOUR), (unsafe, _HAZARD_COLOUR))
    errors = marked(0.8, (safe & flagged, _COSTLY_COLOUR), (unsafe & ~flagged, _MISSED_COLOUR))
    return np.hstack(
        [
            _titled(camera, "Camera"),
            _titled(truth, "Truth: safe (green) and unsafe (red)"),
            _titled(errors, "Missed hazard (magenta) and false alarms (yellow)"),
        ]
    )


def panel(
    rgb: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
    epistemic: np.ndarray,
    classes: Classes,
    caption: str = "",
    novelty: np.ndarray | None = None,
    hazard: np.ndarray | None = None,
) -> np.ndarray:
    """Camera, labels, confidence (0 to 1) and epistemic (nats) in a square, with legends.

    With ``novelty`` and ``hazard`` (0 to 1), those two make a third column.
    """
    camera = _small(rgb)
    size = size_of(camera)

    def heat(values: np.ndarray, title: str, colour_map: int, top: str = "1") -> np.ndarray:
        return _titled(_heat(resize_labels(values, size), colour_map), title, (colour_map, top))

    top = [
        _titled(camera, f"Camera  {caption}"),
        _titled(overlay(camera, resize_labels(labels, size), classes), "Labels"),
    ]
    bottom = [
        heat(confidence, "Confidence", cv2.COLORMAP_VIRIDIS),
        heat(
            epistemic / EPISTEMIC_TOP, "Epistemic uncertainty", cv2.COLORMAP_INFERNO, f"{EPISTEMIC_TOP} nats"
        ),
    ]
    if novelty is not None and hazard is not None:
        share = resize_labels(hazard, size)[..., None]
        tint = (1 - share) * _SAFE_COLOUR + share * _HAZARD_COLOUR
        tinted = cv2.addWeighted(camera, 0.6, tint.astype(np.uint8), 0.4, 0)
        top.append(_titled(tinted, "Hazard (red) and safe ground (green)"))
        bottom.append(heat(novelty, "Novelty", cv2.COLORMAP_INFERNO))
    return np.vstack([np.hstack(top), np.hstack(bottom), _legend(classes, len(top) * _PANEL_WIDTH)])


def contact_sheet(rows: Mapping[str, Sequence[np.ndarray]], classes: Classes) -> np.ndarray:
    """Titled rows of pictures that are 480 pixels wide, over a legend."""
    strips = [np.hstack([_titled(picture, title) for picture in row]) for title, row in rows.items()]
    return np.vstack([*strips, _legend(classes, strips[0].shape[1])])


def encode(picture: np.ndarray, suffix: str) -> bytes:
    """An RGB or one-channel picture as the content of a file."""
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if picture.ndim == 3 else picture
    return cv2.imencode(suffix, bgr)[1].tobytes()
