"""Scores on stills of other cameras, and on real obstacles."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.compare import evaluate_source
from dbnn_ros.evaluation.records import MethodSummary
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.util.classes import CAMVID

ROAD, CAR, PEOPLE = 3, 8, (9, 10)
Row = dict[str, Any]


def stills(segmenter: Segmenter, specs: Sequence[str], **options: Any) -> MethodSummary:
    """As ``dbnn evaluate --rate 0.5`` scores them."""
    total = Tally(len(segmenter.classes))
    for spec in specs:
        source = open_source(spec, SourceOptions(rate=0.5, classes=segmenter.classes, **options))
        total.merge(evaluate_source({"": segmenter.fork()}, source)["tallies"][""])
    return total.summary(segmenter.classes.names)


def cityscapes(segmenter: Segmenter, folder: Path) -> Row:
    row = stills(segmenter, [str(folder / "leftImg8bit" / split) for split in ("train", "val")])
    others = [CAR, *PEOPLE]
    missed = [row["class_safety"][CAMVID.names[index]]["missed_hazard"] for index in others]
    return {
        "road alarms": row["false_alarm"],
        "missed hazard": row["missed_hazard"],
        "cars, people safe": np.average(np.array(missed), weights=np.sum(row["confusion"], axis=1)[others]),
        "mIoU": row["iou"],
    }


def obstacles(segmenter: Segmenter, spec: str) -> Row:
    """Only RoadObstacle21's normal pixels are all road, so only it has false alarms."""
    renames = {"other": "road"} if spec.endswith("road_obstacle") else {}
    row = stills(segmenter, [spec], label_classes=Path("obstacles"), renames=renames)
    return {
        **{f"AP {name}": signal["ap"] for name, signal in row["signals"].items()},
        "FPR95 novelty": row["signals"].get("novelty", {"fpr95": None})["fpr95"],
        "objects": row["objects"],
        "caught": 100 - (row["missed_objects"] or 0),
        "road alarms": row["false_alarm"],
    }
