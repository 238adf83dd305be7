"""What every source of frames offers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import SourceError

Listener = Callable[[str, Any], None]
"""Takes the role of a topic beside the camera, and a message from it."""
Loader = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Frame:
    """One frame, decoded only when ``rgb()`` is called, which may raise FrameError.

    ``labels()`` gives class ids of the bundle in use, and 255 where there are none.
    ``frame_id`` names the camera or sequence. ``recorded_ns`` is a bag's own time for it.
    """

    index: int
    name: str
    stamp_ns: int
    frame_id: str
    rgb: Loader
    labels: Loader | None = None
    recorded_ns: int | None = None

    @property
    def stamp(self) -> float:
        return self.stamp_ns / NANOSECONDS


@dataclass(frozen=True)
class Selection:
    """Frame numbers, written as ``30:70`` or ``0:10,50:``; each end is left out, as in Python."""

    spans: tuple[range, ...] = (range(2**62),)

    PATTERN = re.compile(r"(\d*:\d*|\d+)(,(\d*:\d*|\d+))*")

    @classmethod
    def parse(cls, text: str) -> Selection:
        if not cls.PATTERN.fullmatch(text):
            raise SourceError(f"'{text}' is no range of frames; write it as 30:70 or 0:10,50:60")
        spans = []
        for part in text.split(","):
            start, colon, stop = part.partition(":")
            end = int(stop or 2**62) if colon else int(start) + 1
            spans.append(range(int(start or 0), end))
        return cls(tuple(spans))

    def __contains__(self, index: int) -> bool:
        return any(index in span for span in self.spans)

    @property
    def stop(self) -> int:
        return max(span.stop for span in self.spans)


@dataclass(frozen=True)
class Source:
    """Frames that can be read any number of times. ``count`` is None where it is unknown.

    Before each frame, ``listener`` hears what the source has to say about it on other topics: the roles
    of ``SensorBuffer.add``. ``topic`` is the camera's own, and ``roles`` names the others that it
    has. ``settings`` are those of the geometry that a source knows about itself. One with labels has a
    ``grouping``.
    """

    name: str
    read: Callable[[Listener], Iterator[Frame]]
    count: int | None
    rate: float
    selection: Selection = Selection()
    topic: str = ""
    roles: tuple[str, ...] = ()
    listener: Listener = lambda role, message: None
    settings: Mapping[str, Any] = field(default_factory=dict)
    grouping: Grouping | None = None
    unmatched_labels: Callable[[], int] = lambda: 0
    """How many labels belong to no frame, though frames lack them. A bag knows once it has been read."""

    def with_lead_in(self) -> Iterator[Frame]:
        """Every frame up to the last selected one: those between warm a stream's state."""
        found = False
        for frame in self.read(self.listener):
            if frame.index >= self.selection.stop:
                break
            found = found or frame.index in self.selection
            yield frame
        if not found:
            raise SourceError(f"{self.name} has no frames in the range asked for")

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame in self.with_lead_in() if frame.index in self.selection)

    @property
    def selected(self) -> int | None:
        """How many frames iteration gives, where that is known."""
        if self.count is None:
            return None
        return sum(index in self.selection for index in range(self.count))
