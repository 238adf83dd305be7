"""Writes chosen frames with drafts of their labels, as a folder that ``dbnn learn`` and labelling tools
read.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from dbnn_ros.costmap.costs import LETHAL, CostTable
from dbnn_ros.data.recordings.coco import as_coco
from dbnn_ros.data.recordings.feed import Decoded, Feed
from dbnn_ros.data.recordings.frames import Selection, Source
from dbnn_ros.data.recordings.opening import split_spec
from dbnn_ros.images.pictures import encode
from dbnn_ros.images.resize import resize_labels
from dbnn_ros.jobs.sinks import as_text
from dbnn_ros.linear_head.hints import LEVEL, OFF_GROUND, sensor_hints
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.classes import VOID, Classes
from dbnn_ros.util.errors import DbnnError, GeometryError


def check_folder(out: Path) -> None:
    """Its labels may have been corrected since they were drafted, so nothing is ever replaced."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise DbnnError(
            f"{out} is not empty, and may hold labels that were corrected; move it, or choose another --out"
        )


def write_drafts(
    sources: Sequence[Source],
    chosen: Sequence[tuple[int, int]],
    segmenter: Segmenter,
    geometry: GeometrySettings,
    out: Path,
) -> int:
    """``chosen`` has each frame's source and number, the best first. Returns how many a range sensor
    checked.
    """
    classes, rows, drafts = segmenter.classes, [], {}
    for name in ("images", "labels"):
        (out / name).mkdir(parents=True, exist_ok=True)
    for number, source in enumerate(sources):
        ranks = {frame: rank for rank, (own, frame) in enumerate(chosen, 1) if own == number}
        selection = Selection(tuple(range(n, n + 1) for n in ranks))
        feed = Feed(replace(source, selection=selection), "draft", warm=False)
        for decoded in feed if ranks else ():
            frame = decoded.frame
            name = f"{ranks[frame.index]:03d}_{Path(split_spec(source.name)[0]).stem}_{frame.name}.png"
            drafts[name], is_checked = _draft(decoded, feed, segmenter, geometry)
            write_atomically(out / "images" / name, encode(decoded.rgb, ".png"))
            write_atomically(out / "labels" / name, _paletted(drafts[name], classes))
            origin = "sensor-labelled" if is_checked else "model-labelled"
            rows.append([as_text(name), as_text(source.name), frame.index, frame.stamp_ns, origin])
    listed = "".join(
        f"{name} #{bytes(colour).hex()}\n"
        for name, colour in zip(classes.names, classes.colours, strict=True)
    )
    csv.writer(table := io.StringIO()).writerows(
        [["file", "source", "frame", "stamp_ns", "draft"], *sorted(rows)]
    )
    for name, text in {
        "classes.txt": listed,
        "drafts.coco.json": as_coco(drafts, classes),
        "frames.csv": table.getvalue(),
    }.items():
        write_atomically(out / name, text.encode(errors="backslashreplace"))
    return sum(row[-1] == "sensor-labelled" for row in rows)


def _draft(
    decoded: Decoded, feed: Feed, segmenter: Segmenter, geometry: GeometrySettings
) -> tuple[np.ndarray, bool]:
    """The model's labels, and void where it is uncertain. Where a range sensor has measured, it decides
    between the safe classes and the rest, but flat ground of an unsafe class stays that.
    """
    segmenter.reset()
    p, frame = segmenter.step(decoded.rgb), decoded.frame
    ids = np.where(p.mask == p.unknown_id, np.uint8(VOID), p.mask)
    try:
        turns = p.framing.mounting.turns if p.framing else 0
        observation = feed.sensors.observe(frame.stamp_ns, frame.frame_id, p.size, turns, geometry)
        hints = resize_labels(sensor_hints(observation, p.at_full_detail().size, geometry), p.size)
    except GeometryError:
        return ids, False
    if not ((hints == LEVEL).any() and p.policy.safe and p.state == "ok"):
        return ids, False
    is_safe = np.isin(np.arange(p.unknown_id), p.policy.safe)[:, None, None]
    is_flat = CostTable.of(segmenter.classes, p.policy.safe, geometry).by_class[ids] == LETHAL
    seen = True if p.blind is None else ~p.blind
    for where, among in (((hints == LEVEL) & ~is_flat, is_safe), (hints == OFF_GROUND, ~is_safe)):
        np.copyto(ids, np.where(among, p.probabilities, -1).argmax(axis=0), "unsafe", where & seen)
    ids[(hints != LEVEL) & (hints != OFF_GROUND) & (p.hazard >= 0.5) & (p.confidence < 0.9)] = VOID
    return ids, True


def _paletted(ids: np.ndarray, classes: Classes) -> bytes:
    """A PNG whose palette indices are class ids."""
    picture, palette = Image.fromarray(ids), np.zeros((256, 3), np.uint8)
    palette[: len(classes)] = classes.colours
    picture.putpalette(palette.tobytes())
    picture.save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()
