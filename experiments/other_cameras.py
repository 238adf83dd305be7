"""False alarms on other cameras, and real obstacles.

An alarm is a pixel whose hazard is over one half. With --tune, only frames that may be tuned on are used.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from common import Results, load_clip, mean_of, parser, remembering
from sklearn.metrics import average_precision_score

from dbnn_ros import Segmenter
from dbnn_ros.classes import CAMVID, VOID
from dbnn_ros.evaluation.metrics import Scores
from dbnn_ros.settings import PRESETS

ROAD, CAR, PEOPLE = 3, 8, (9, 10)
LANE = np.s_[300:, 540:700]
"""Clear road throughout the KITTI drive."""
Row = dict[str, float]


def read(path: Path) -> np.ndarray:
    stored = np.asarray(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
    return cv2.cvtColor(stored, cv2.COLOR_BGR2RGB) if stored.ndim == 3 else stored


def drive(segmenter: Segmenter, folder: Path, scored: range, every: int = 1) -> Row:
    """The ten frames before the scored ones warm the state."""
    segmenter.reset()
    rows = []
    warm = 10 * every if segmenter.settings.traits.stateful else 0
    for index in range(max(scored.start - warm, 0), scored.stop, every):
        p = segmenter.step(read(folder / f"image_02/{index:06d}.jpg"), index / 10)
        if index in scored:
            kind = read(folder / f"mots/{index:06d}.png") // 1000
            of_car = p.probabilities[CAR]
            row = {
                "passes": p.passes,
                "lane": 100 * (p.hazard[LANE] > 0.5).mean(),
                "lane labels": 100 * (p.labels[LANE] != ROAD).mean(),
                "unknown": 100 * (p.mask == p.unknown_id).mean(),
                "car NLL": -np.log(np.where(kind == 1, of_car, 1 - of_car)[kind != 10].clip(1e-7)).mean(),
                "unfamiliarity": p.unfamiliarity or 0,
            }
            rows.append({key: float(value) for key, value in row.items()})
    return mean_of(rows)


def cityscapes(segmenter: Segmenter, folder: Path) -> Row:
    scores, on_road, on_others = Scores(len(CAMVID)), [], []
    for rgb, truth in (
        pair for split in ("train", "val") for pair in load_clip(folder / "leftImg8bit" / split)
    ):
        segmenter.reset()
        p = segmenter.step(rgb)
        scores.add(truth, p.labels, p.confidence)
        on_road.append(p.hazard[truth == ROAD] > 0.5)
        on_others.append(p.hazard[np.isin(truth, (CAR, *PEOPLE))] <= 0.5)
    return {
        "road alarms": 100 * float(np.concatenate(on_road).mean()),
        "cars, people safe": 100 * float(np.concatenate(on_others).mean()),
        "mIoU": scores.summary(CAMVID.names)["iou"] or 0,
    }


def photographs(folder: Path, pattern: str = "*") -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """With labels of 0 for normal, 1 for an obstacle and VOID for neither."""
    for path in sorted((folder / "images").glob(pattern)):
        yield read(path), read(folder / "labels" / f"{path.stem}.png")


def objects_caught(truth: np.ndarray, flagged: np.ndarray) -> list[bool]:
    """An object is a connected part of 50 pixels or more. It is caught if over a quarter of it is flagged."""
    count, parts = cv2.connectedComponents((truth == 1).view(np.uint8))
    areas = np.bincount(parts.ravel(), minlength=count)
    return (np.bincount(parts[flagged], minlength=count) > areas / 4)[1:][areas[1:] >= 50].tolist()


def obstacles(
    segmenter: Segmenter, folder: Path, pattern: str = "*", signals: tuple[str, ...] = ("novelty",)
) -> Row:
    """Average precision is over the pooled pixels. ``normal alarms`` means road only in RoadObstacle21."""
    truths, alarms, unknown, caught, by_labels = [], [], [], [], []
    values: dict[str, list[np.ndarray]] = {name: [] for name in signals}
    for rgb, truth in photographs(folder, pattern):
        segmenter.reset()
        p, scored = segmenter.step(rgb), truth != VOID
        truths.append(truth[scored])
        alarms.append(p.hazard[truth == 0] > 0.5)
        unknown.append(p.mask[truth == 0] == p.unknown_id)
        caught += objects_caught(truth, p.hazard > 0.5)
        by_labels += objects_caught(truth, p.labels != ROAD)
        for name in signals:
            if getattr(p, name) is not None:
                values[name].append(getattr(p, name)[scored])
    row = {
        f"AP {name}": average_precision_score(np.concatenate(truths), np.concatenate(maps))
        for name, maps in values.items()
        if maps
    }
    row |= {"caught": np.mean(caught), "by labels": np.mean(by_labels)}
    row |= {"normal alarms": np.concatenate(alarms).mean(), "normal unknown": np.concatenate(unknown).mean()}
    return {key: 100 * float(value) for key, value in row.items()}


def obstacle_sets(data: Path, tune: bool) -> dict[str, tuple[Path, str]]:
    if tune:
        return {name: (data / "obstacles/tune", f"{name}_*") for name in ("laf", "ra21")}
    return {
        name: (data / "obstacles" / name, "*") for name in ("road_obstacle", "road_anomaly", "lost_and_found")
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tune", action="store_true")
    options.add_argument(
        "--only", nargs="+", default=["dbnn", "du", "dnn", "fast"], help="methods and presets"
    )
    options.add_argument("--parts", nargs="+", default=["drive", "cityscapes", "obstacles"])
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
        for title, place in obstacle_sets(data, arguments.tune).items():
            rows = {
                name: obstacles(s, *place, ("novelty", "entropy", "epistemic"))
                for name, s in segmenters.items()
            }
            results.add(title, rows, places={})


if __name__ == "__main__":
    main()
