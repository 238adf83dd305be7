"""Lets a bundle label frames, so that a smaller network can learn from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from dbnn_ros.data.images.pictures import encode
from dbnn_ros.data.recordings.frames import Frame, Listener, Source
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.util.classes import VOID

_SURE = 0.7


def model_labelled(source: Source, teacher: Segmenter) -> Source:
    """Frames with no labels get the teacher's, which are void where it is in doubt."""
    stored: dict[int, bytes] = {}

    def labels(frame: Frame) -> np.ndarray:
        if frame.index not in stored:
            teacher.reset()
            p = teacher.step(frame.rgb())
            unsure = (p.mask == p.unknown_id) | (p.confidence < _SURE)
            stored[frame.index] = encode(np.where(unsure, np.uint8(VOID), p.labels), ".png")
        return np.asarray(cv2.imdecode(np.frombuffer(stored[frame.index], np.uint8), cv2.IMREAD_UNCHANGED))

    def read(listener: Listener) -> Iterator[Frame]:
        return (
            replace(frame, labels=frame.labels or partial(labels, frame)) for frame in source.read(listener)
        )

    return replace(source, read=read)
