"""False alarms on other cameras, and real obstacles.

An alarm is a pixel whose hazard is one half or more. With --tune, only frames that may be tuned on are used.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from common import Results, mean_of, parser, remembering

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.compare import evaluate_source
from dbnn_ros.evaluation.records import MethodSummary
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.settings import PRESETS
from dbnn_ros.util.classes import CAMVID

ROAD, CAR, PEOPLE = 3, 8, (9, 10)
LANE = np.s_[300:, 540:700]
"""Clear road throughout the KITTI drive."""
Row = dict[str, Any]


def read(path: Path) -> np.ndarray:
    stored = np.asarray(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    return cv2.cvtColor(stored, cv2.COLOR_BGR2RGB) if stored.ndim == 3 else stored


def drive(segmenter: Segmenter, folder: Path, scored: range, every: int = 1) -> Row:
    """The ten frames before the scored ones warm the state."""
    segmenter.reset()
    rows = []
    warm = 10 * every if segmenter.settings.method_spec.stateful else 0
    for index in range(max(scored.start - warm, 0), scored.stop, every):
        p = segmenter.step(read(folder / f"image_02/{index:06d}.jpg"), index / 10)
        if index in scored:
            kind = read(folder / f"mots/{index:06d}.png") // 1000
            of_car = p.probabilities[CAR]
            row = {
                "passes": p.passes,
                "lane": 100 * (p.hazard[LANE] >= 0.5).mean(),
                "lane labels": 100 * (p.labels[LANE] != ROAD).mean(),
                "unknown": 100 * (p.mask == p.unknown_id).mean(),
                "car NLL": -np.log(np.where(kind == 1, of_car, 1 - of_car)[kind != 10].clip(1e-7)).mean(),
                "unfamiliarity": p.unfamiliarity or 0,
            }
            rows.append({key: float(value) for key, value in row.items()})
    return mean_of(rows)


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


def shares(segmenter: Segmenter, spec: str) -> Row:
    """Objects caught as each signal is added to the labels."""
    off = {"min_confidence": 0, "max_epistemic": 10, "min_support": 0}
    steps = {"labels": off | {"max_novelty": 1}, "and doubt": {"max_novelty": 1}, "and novelty": {}}
    return {name: obstacles(segmenter.fork(**changes), spec)["caught"] for name, changes in steps.items()}


def obstacle_sets(data: Path, tune: bool) -> dict[str, str]:
    if tune:
        return {"laf": f"{data}/obstacles/tune@:20", "ra21": f"{data}/obstacles/tune@20:"}
    return {name: f"{data}/obstacles/{name}" for name in ("road_obstacle", "road_anomaly", "lost_and_found")}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tune", action="store_true")
    options.add_argument(
        "--only", nargs="+", default=["dbnn", "du", "dnn", "fast"], help="methods and presets"
    )
    options.add_argument("--parts", nargs="+", default=["drive", "cityscapes", "obstacles", "shares"])
    arguments = options.parse_args()
    data, results, parts = arguments.data, Results(arguments.out), arguments.parts
    base = remembering(Segmenter.load(arguments.bundle))
    segmenters = {
        name: remembering(Segmenter.load(arguments.bundle, preset=name))
        if name in PRESETS
        else base.fork(method=name)
        for name in arguments.only
    }
    if "drive" in parts:
        scored = range(2, 30) if arguments.tune else range(30, 100)
        rows = {
            name: drive(segmenter, data / "kitti/drive", scored) for name, segmenter in segmenters.items()
        }
        rows["dbnn at 5 Hz"] = drive(base, data / "kitti/drive", scored, every=2)
        results.add("KITTI", rows, places={"passes": 2, "car NLL": 4})
    if "cityscapes" in parts and not arguments.tune:
        results.add(
            "Cityscapes",
            {name: cityscapes(s, data / "cityscapes") for name, s in segmenters.items()},
            places={},
        )
    if "obstacles" in parts:
        for title, spec in obstacle_sets(data, arguments.tune).items():
            results.add(title, {name: obstacles(s, spec) for name, s in segmenters.items()}, places={})
    if "shares" in parts:
        sets = obstacle_sets(data, arguments.tune)
        results.add("Caught by", {title: shares(base, spec) for title, spec in sets.items()}, places={})


if __name__ == "__main__":
    main()
