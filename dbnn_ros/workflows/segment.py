"""Segments every frame of a source, offline."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from dbnn_ros.errors import DbnnError
from dbnn_ros.io.frames import Source
from dbnn_ros.io.sources import split_spec
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import STATELESS_METHODS
from dbnn_ros.workflows.interrupt import uninterrupted
from dbnn_ros.workflows.playback import Playback
from dbnn_ros.workflows.sinks import open_sink

_log = logging.getLogger(__name__)


def check_apart(spec: str, out: Path) -> None:
    """Results may not replace the source, lie among its files or be written around it."""
    origin, target = Path(split_spec(spec)[0]).resolve(), out.resolve()
    if origin.is_relative_to(target) or (target.parent == origin and target.suffix == ".mcap"):
        raise DbnnError(f"writing to {out} would damage the source {spec}; choose another --out")


def segment(segmenter: Segmenter, source: Source, out: Path, outputs: Sequence[str]) -> dict[str, int]:
    """Returns counts of frames. After an interrupt or an error, the output so far is whole."""
    if "hazard" in outputs and not segmenter.policy.safe:
        _log.warning("no class is safe, so hazard is 255 everywhere; pass --set safe_classes=A,B")
    playback = Playback(source, "segment", warm=segmenter.settings.method not in STATELESS_METHODS)
    counts = {"frames": 0, "untrusted": 0}
    sink = None
    try:
        for frame, rgb, restart, selected in playback:
            if restart:
                segmenter.reset()
            prediction = playback.step(segmenter, frame, rgb)
            if selected:
                with uninterrupted():
                    sink = sink or open_sink(out, segmenter, outputs, source.rate)
                    sink.add(frame, rgb, prediction)
                counts["frames"] += 1
                counts["untrusted"] += prediction.state != "ok"
    finally:
        if sink:
            with uninterrupted():
                sink.close()
    return counts | {"refused": playback.refused, "failed_passes": playback.faults["failed"]}
