"""Video files and cameras, through OpenCV."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from dbnn_ros.conventions import NANOSECONDS
from dbnn_ros.errors import DbnnError, SourceError
from dbnn_ros.images.resize import resize_picture, size_of
from dbnn_ros.recordings.folders import DEFAULT_RATE
from dbnn_ros.recordings.frames import Frame, Source

_log = logging.getLogger(__name__)


def open_video(place: Path | int, rate: float | None = None) -> Source:
    """A file, or the camera with that number."""
    live = isinstance(place, int)
    capture = _capture(place)
    native, length = capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    capture.release()
    rate = rate or (native if 0 < native < 1000 else DEFAULT_RATE)
    known = length if length > 0 and not live else None
    return Source(
        f"camera {place}" if live else str(place), lambda _: _frames(place, rate, known), known, rate
    )


def _capture(place: Path | int) -> cv2.VideoCapture:
    if isinstance(place, int):
        capture, problem = cv2.VideoCapture(place), f"cannot open camera {place}"
    else:
        capture = cv2.VideoCapture(str(place), cv2.CAP_FFMPEG)
        problem = f"cannot read {place}: it is no bag, image or video, or it is damaged"
    if not capture.isOpened():
        raise SourceError(problem)
    return capture


def _frames(place: Path | int, rate: float, length: int | None) -> Iterator[Frame]:
    capture = _capture(place)
    try:
        for index in count():
            found, bgr = capture.read()
            if not found:
                if length and index < 0.98 * length - 1:
                    _log.warning(f"{place} breaks off after {index} of its {length} frames")
                return
            stamp = time.time_ns() if isinstance(place, int) else round(index / rate * NANOSECONDS)
            yield Frame(index, f"{index:06d}", stamp, "camera", partial(cv2.cvtColor, bgr, cv2.COLOR_BGR2RGB))
    finally:
        capture.release()


class VideoFile:
    """An MP4 of the first picture's size."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate = path, round(min(max(rate, 1.0), 240.0), 2)
        self._writer: cv2.VideoWriter | None = None
        self._size = (0, 0)

    def add(self, rgb: np.ndarray) -> None:
        if self._writer is None:
            width, height = size_of(rgb)
            self._size = (width + width % 2, height + height % 2)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(str(self._path), codec, self._rate, self._size)
            if not self._writer.isOpened():
                raise DbnnError(f"cannot write the video {self._path}")
        self._writer.write(cv2.cvtColor(resize_picture(rgb, self._size), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
