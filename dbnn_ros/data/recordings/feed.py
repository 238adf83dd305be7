"""Feeds a source to a Pipeline the way the node feeds it a camera."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dbnn_ros.data.recordings.frames import Frame, Listener, Selection, Source
from dbnn_ros.pipeline import CameraFrame, Pipeline, Result
from dbnn_ros.sensors.buffer import SensorBuffer
from dbnn_ros.util.errors import FrameError, SourceError
from dbnn_ros.util.progress import progress

_MOST_WARNINGS = 3
_LEAD_IN = 30

_log = logging.getLogger(__name__)


class Decoded(NamedTuple):
    """``restart`` marks a new camera or sequence; a frame that is not ``selected`` only warms."""

    frame: Frame
    rgb: np.ndarray
    restart: bool
    selected: bool


class Feed:
    """A source's good frames, with a progress bar. Bad ones are counted and skipped.

    With ``warm``, the 30 frames before each selected stretch come too, unless they are stills
    (under 2 Hz), which leave no state. The topics beside the camera go to ``sensors``, or to ``listener``.
    """

    def __init__(self, source: Source, job: str, warm: bool = True, listener: Listener | None = None) -> None:
        self.sensors = SensorBuffer(source.topic)
        self._source, self._job = replace(source, listener=listener or self.sensors.add), job
        self._lead_in = _LEAD_IN if warm and source.rate >= 2 else 0
        self.refused = self.refused_labels = 0
        self.faults: Counter[str] = Counter()
        self._worked, self._failure = False, ""

    def step(self, pipeline: Pipeline, decoded: Decoded) -> Result:
        """Run a frame, and report the first fault of each kind."""
        frame = decoded.frame
        result = pipeline.step(CameraFrame(decoded.rgb, frame.stamp_ns, frame.frame_id, self.sensors))
        prediction = result.prediction
        if prediction.state != "ok":
            if prediction.state not in self.faults:
                _log.warning(f"frame {frame.index} is untrusted: {prediction.detail}")
            self.faults[prediction.state] += 1
        self._worked = self._worked or prediction.state == "ok"
        if prediction.state in ("failed", "nan"):
            self._failure = prediction.detail
        return result

    def check_not_all_failed(self) -> None:
        if self._failure and not self._worked:
            raise SourceError(f"every frame of {self._source.name} failed: {self._failure}")

    def _wanted(self, index: int) -> bool:
        return any(span.start - self._lead_in <= index < span.stop for span in self._source.selection.spans)

    def __iter__(self) -> Iterator[Decoded]:
        source = self._source
        frames: Iterable[Frame] = (frame for frame in source.with_lead_in() if self._wanted(frame.index))
        total = sum(map(self._wanted, range(source.count))) if source.count else None
        last: Frame | None = None
        first_problem, usable = None, False
        for frame in progress(frames, self._job, total):
            try:
                rgb = frame.rgb()
            except FrameError as error:
                self.refused += 1
                self.refused_labels += bool(frame.labels)
                first_problem = first_problem or error
                if self.refused <= _MOST_WARNINGS:
                    _log.warning(f"skipping frame {frame.index}: {error}")
                continue
            selected = frame.index in source.selection
            usable = usable or selected
            yield Decoded(frame, rgb, last is None or frame.frame_id != last.frame_id, selected)
            last = frame
        if not usable:
            raise SourceError(f"no frame of {source.name} can be used: {first_problem}")
        if self.refused > _MOST_WARNINGS:
            _log.warning(f"skipped {self.refused} bad frames of {source.name}")


def spread_over(sources: Sequence[Source], count: int) -> Iterator[np.ndarray]:
    """Up to ``count`` frames, evenly spaced over the sources. A camera has no length, and gives one a
    second."""
    lengths = [source.count or round(count * source.rate) for source in sources]
    places = [(s, i) for s, length in enumerate(lengths) for i in range(length) if i in sources[s].selection]
    if not places:
        raise SourceError("the sources have no frames in the range asked for")
    chosen = [places[i] for i in np.unique(np.linspace(0, len(places) - 1, count).round().astype(int))]
    for number, source in enumerate(sources):
        if spans := tuple(range(i, i + 1) for s, i in chosen if s == number):
            for decoded in Feed(replace(source, selection=Selection(spans)), "read", warm=False):
                yield decoded.rgb
