"""Video files and cameras, through OpenCV."""

from __future__ import annotations

import logging
import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from dbnn_ros.data.recordings.folders import DEFAULT_RATE
from dbnn_ros.data.recordings.frames import Frame, Source
from dbnn_ros.images.resize import resize_picture, size_of
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import DbnnError, SourceError

_log = logging.getLogger(__name__)


def open_video(place: Path | int, rate: float | None = None) -> Source:
    """A file, or the camera with that number."""
    capture = _capture(place)
    native, length = capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
    capture.release()
    own_stamps, rate = rate is None, rate or (native if 0 < native < 1000 else DEFAULT_RATE)
    known = length if length > 0 and isinstance(place, Path) else None
    return Source(str(place), lambda _: _frames(place, rate, known, own_stamps), known, rate)


@contextmanager
def _plainly_named(path: Path) -> Iterator[str]:
    """OpenCV crashes on a name that is not UTF-8, and FFmpeg finds protocols and patterns in some others."""
    with tempfile.TemporaryDirectory(prefix="dbnn-") as folder:
        link = Path(folder, f"video{path.suffix if path.suffix.isascii() else ''}")
        link.symlink_to(path.absolute())
        yield str(link)


def _capture(place: Path | int) -> cv2.VideoCapture:
    if isinstance(place, int):
        capture, problem = cv2.VideoCapture(place), f"cannot open camera {place}"
    else:
        with _plainly_named(place) as name:
            capture = cv2.VideoCapture(name, cv2.CAP_FFMPEG)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        problem = f"cannot read {place}: it is no bag, image or video, or it is damaged"
    if not capture.isOpened():
        raise SourceError(problem)
    return capture


def _frames(place: Path | int, rate: float, length: int | None, own_stamps: bool) -> Iterator[Frame]:
    capture, last = _capture(place), -math.inf
    try:
        for index in count():
            found, bgr = capture.read()
            if not found:
                if length and index < 0.98 * length - 1:
                    _log.warning(f"{place} breaks off after {index} of its {length} frames")
                return
            seconds = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 if own_stamps else index / rate
            last = seconds if seconds > last else last + 1 / rate  # A bare stream has no stamps.
            stamp = time.time_ns() if isinstance(place, int) else round(last * NANOSECONDS)
            yield Frame(index, f"{index:06d}", stamp, "camera", partial(cv2.cvtColor, bgr, cv2.COLOR_BGR2RGB))
    finally:
        capture.release()


class VideoFile:
    """An MP4 of the first picture's size."""

    def __init__(self, path: Path, rate: float) -> None:
        self._path, self._rate = path, round(min(max(rate, 1.0), 240.0), 2)
        self._writer: cv2.VideoWriter | None = None
        self._size, self._frames = (0, 0), 0

    def add(self, rgb: np.ndarray) -> None:
        if self._writer is None:
            width, height = size_of(rgb)
            self._size = (width + width % 2, height + height % 2)
            codec = cv2.VideoWriter.fourcc(*"mp4v")
            with _plainly_named(self._path) as name:
                self._writer = cv2.VideoWriter(name, codec, self._rate, self._size)
            if not self._writer.isOpened():
                raise self._failure()
        self._frames += 1
        self._writer.write(cv2.cvtColor(resize_picture(rgb, self._size), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        """OpenCV reports no failed write, so the file is opened again and its frames are counted."""
        if self._writer is None or not self._frames:
            return
        self._writer.release()
        with suppress(SourceError):
            if open_video(self._path).count == self._frames:
                return
        raise self._failure()

    def _failure(self) -> DbnnError:
        """The system says why, if writing a little more fails too."""
        cause = "the encoder failed, or the disk was full"
        try:
            with self._path.open("ab") as file:
                file.write(bytes(1 << 16))
        except OSError as error:
            cause = error.strerror or cause
        return DbnnError(f"cannot write the video {self._path}: {cause}")
