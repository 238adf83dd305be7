"""Segments every frame of a source, offline."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from dbnn_ros.costmap.builder import CostmapBuilder
from dbnn_ros.costmap.costs import CostTable
from dbnn_ros.data.recordings.bags import bag_files
from dbnn_ros.data.recordings.feed import Feed
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.data.recordings.opening import split_spec
from dbnn_ros.images.codec import notice
from dbnn_ros.jobs.sinks import open_sink
from dbnn_ros.outputs.registry import metrics
from dbnn_ros.pipeline import Pipeline
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import DbnnError, SourceError
from dbnn_ros.util.interrupt import uninterrupted

_log = logging.getLogger(__name__)


class Counts(TypedDict):
    frames: int
    untrusted: int
    refused: int
    failed_passes: int


def check_apart(spec: str, out: Path) -> None:
    """Results may not replace the source, lie among its files or be written around it."""
    origin, target = Path(split_spec(spec)[0]).expanduser().resolve(), out.resolve()
    among = origin.is_relative_to(target) or (target.parent == origin and target.suffix == ".mcap")
    linked = target.is_file() and origin.exists() and any(map(target.samefile, [origin, *bag_files(origin)]))
    if among or linked:
        raise DbnnError(f"writing to {out} would damage the source {spec}; choose another --out")


@contextmanager
def _writing(out: Path) -> Iterator[None]:
    try:
        with uninterrupted():
            yield
    except OSError as error:
        raise DbnnError(f"cannot write {out}: {error.strerror or error}") from error


def segment(
    segmenter: Segmenter, source: Source, out: Path, outputs: Sequence[str], geometry: GeometrySettings
) -> Counts:
    """After an interrupt or an error, the output so far is whole."""
    if "hazard" in outputs and not segmenter.policy.safe:
        _log.warning("no class is safe, so hazard is 255 everywhere; pass --set safe_classes=A,B")
    in_metres = segmenter.online or set(outputs) & metrics().keys()
    pipeline = Pipeline(segmenter, CostmapBuilder(geometry) if in_metres else None, geometry)
    CostTable.of(segmenter.classes, (), geometry)  # Refuses a wrong class before any work is done.
    problems: Counter[str] = Counter()
    feed = Feed(source, "segment", warm=segmenter.settings.method_spec.stateful)
    frames = untrusted = 0
    sink = None
    try:
        for decoded in feed:
            frame, result = decoded.frame, feed.step(pipeline, decoded)
            if decoded.selected:
                if result.costmap and result.costmap.problem and result.prediction.state == "ok":
                    if not problems:
                        _log.warning(f"frame {frame.index} has no geometry: {result.costmap.problem}")
                    problems[result.costmap.problem] += 1
                for warning in () if result.costmap else result.warnings:
                    notice(f"{source.name}: {warning}")
                with _writing(out):
                    sink = sink or open_sink(out, segmenter, outputs, source.rate)
                    sink.add(frame, result)
                frames += 1
                untrusted += result.prediction.state != "ok"
    finally:
        if sink:
            with _writing(out):
                sink.close()
    feed.check_not_all_failed()
    if problems.total() == frames - untrusted > 0:
        raise SourceError(f"{out} is written, but no frame has geometry: {problems.most_common(1)[0][0]}")
    untrusted += problems.total()
    return Counts(
        frames=frames, untrusted=untrusted, refused=feed.refused, failed_passes=feed.faults["failed"]
    )
