"""Segments every frame of a source, offline."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from dbnn_ros.batch.sinks import open_sink
from dbnn_ros.errors import DbnnError
from dbnn_ros.files.interrupt import uninterrupted
from dbnn_ros.recordings.feed import Feed
from dbnn_ros.recordings.frames import Source
from dbnn_ros.recordings.opening import split_spec
from dbnn_ros.segmenter import Segmenter

_log = logging.getLogger(__name__)


class Counts(TypedDict):
    frames: int
    untrusted: int
    refused: int
    failed_passes: int


def check_apart(spec: str, out: Path) -> None:
    """Results may not replace the source, lie among its files or be written around it."""
    origin, target = Path(split_spec(spec)[0]).resolve(), out.resolve()
    if origin.is_relative_to(target) or (target.parent == origin and target.suffix == ".mcap"):
        raise DbnnError(f"writing to {out} would damage the source {spec}; choose another --out")


def segment(segmenter: Segmenter, source: Source, out: Path, outputs: Sequence[str]) -> Counts:
    """After an interrupt or an error, the output so far is whole."""
    if "hazard" in outputs and not segmenter.policy.safe:
        _log.warning("no class is safe, so hazard is 255 everywhere; pass --set safe_classes=A,B")
    feed = Feed(source, "segment", warm=segmenter.settings.traits.stateful)
    frames = untrusted = 0
    sink = None
    try:
        for frame, rgb, restart, selected in feed:
            if restart:
                segmenter.reset()
            prediction = feed.step(segmenter, frame, rgb)
            if selected:
                with uninterrupted():
                    sink = sink or open_sink(out, segmenter, outputs, source.rate)
                    sink.add(frame, rgb, prediction)
                frames += 1
                untrusted += prediction.state != "ok"
    finally:
        if sink:
            with uninterrupted():
                sink.close()
    return Counts(
        frames=frames, untrusted=untrusted, refused=feed.refused, failed_passes=feed.faults["failed"]
    )
