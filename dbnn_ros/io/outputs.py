"""The image outputs and their encodings, which the node and ``dbnn segment`` share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from dbnn_ros.io.classes import Classes
from dbnn_ros.io.pictures import overlay

if TYPE_CHECKING:
    from dbnn_ros.prediction import Prediction

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Output:
    encoding: str
    meaning: str
    make: Callable[[Prediction, np.ndarray, Classes], np.ndarray]


def _bytes(probabilities: np.ndarray) -> np.ndarray:
    return cv2.convertScaleAbs(probabilities, alpha=255)


OUTPUTS = {
    "labels": Output("mono8", "class id", lambda p, *_: p.labels),
    "confidence": Output("mono8", "probability of that class x 255", lambda p, *_: _bytes(p.confidence)),
    "entropy": Output("32FC1", "total uncertainty in nats", lambda p, *_: p.entropy),
    "epistemic": Output("32FC1", "model uncertainty in nats", lambda p, *_: p.epistemic),
    "mask": Output("mono8", "class id, or the unknown id", lambda p, *_: p.mask),
    "mask_confidence": Output(
        "mono8", "confidence, but 255 on unknown", lambda p, *_: _bytes(p.mask_confidence)
    ),
    "hazard": Output(
        "mono8", "probability of no safe class x 255; 255 on unknown", lambda p, *_: _bytes(p.hazard)
    ),
    "overlay": Output(
        "rgb8", "the mask over the frame", lambda p, rgb, classes: overlay(rgb, p.mask, classes)
    ),
}


def mask_names(classes: Classes) -> list[str]:
    """The name of each id in the mask. Where a class is called unknown, ours is told apart."""
    return [*classes.names, UNKNOWN if classes.find(UNKNOWN) is None else f"dbnn_{UNKNOWN}"]
