"""The model card's figures for one bundle, with the whole node and its default settings."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from common import Results, load_clip, parser, remembering, score
from covers import COVERS, covered
from other_cameras import CAR, PEOPLE, ROAD, cityscapes, obstacle_sets, obstacles, read
from own_ground import ground_scores, labelled

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.cutouts import read_cutouts
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.metrics import class_iou


def kitti_stills(segmenter: Segmenter, folder: Path, chosen: slice) -> dict[str, float]:
    count = len(segmenter.classes)
    confusion, called_safe = np.zeros(count * count), np.zeros(count)
    for file in sorted((folder / "images").iterdir())[chosen]:
        segmenter.reset()
        p, truth = segmenter.step(read(file)), read(folder / f"labels/{file.stem}.png").astype(int)
        known = truth < count
        confusion += np.bincount(truth[known] * count + p.labels[known], minlength=count * count)
        called_safe += np.bincount(truth[known & (p.hazard < 0.5)], minlength=count)
    pixels, others = confusion.reshape(count, count).sum(axis=1), [CAR, *PEOPLE]
    return {
        "mIoU": 100 * float(np.nanmean(class_iou(confusion.reshape(count, count)))),
        "road IoU by hazard": 100
        * called_safe[ROAD]
        / (pixels[ROAD] + called_safe.sum() - called_safe[ROAD]),
        "cars, people safe": 100 * called_safe[others].sum() / pixels[others].sum(),
        "road alarms": 100 * (1 - called_safe[ROAD] / pixels[ROAD]),
    }


def mean_epistemic(segmenter: Segmenter, spec: str) -> float:
    segmenter.reset()
    frames = open_source(spec, SourceOptions())
    return float(
        np.mean([segmenter.step(frame.rgb(), frame.stamp).epistemic.mean() for frame in frames][10:])
    )


def under_a_cover(segmenter: Segmenter, stills: list[np.ndarray], cover: str) -> dict[str, float]:
    shares = []
    for still in stills:
        segmenter.reset()
        ((rgb, hidden),) = covered([still], cover)
        shares.append(100 * float((segmenter.step(rgb).hazard[hidden] < 0.5).mean()))
    return {"called safe": float(np.mean(shares)), "in the worst frame": max(shares)}


def correlation_with_mu(segmenter: Segmenter, spec: str) -> dict[str, float]:
    """Of epistemic uncertainty over the pixels of every tenth frame, and the mean level of ``du``."""
    mu, du, rows = segmenter.fork(method="mu"), segmenter.fork(method="du"), []
    segmenter.reset()
    for number, frame in enumerate(open_source(spec, SourceOptions())):
        ours, fixed = (each.step(frame.rgb()).epistemic.ravel() for each in (segmenter, du))
        if number % 10 == 9:
            rows.append(
                (np.corrcoef(ours, mu.step(frame.rgb()).epistemic.ravel())[0, 1], fixed.mean() / ours.mean())
            )
    return dict(zip(("correlation with mu", "du over dbnn"), np.mean(rows, axis=0).tolist(), strict=True))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tune", action="store_true", help="use only frames that may be tuned on")
    options.add_argument(
        "--parts", nargs="+", default=["kitti", "cityscapes", "obstacles", "camvid", "unfamiliar"]
    )
    options.add_argument("--preset")
    options.add_argument("--methods", nargs="+", default=["dbnn", "mu", "du", "dnn"], help="for CamVid")
    arguments = options.parse_args()
    data, results, parts, tune = arguments.data, Results(arguments.out), arguments.parts, arguments.tune
    segmenter = Segmenter.load(arguments.bundle, preset=arguments.preset)
    if "floor" in segmenter.classes.names:
        objects = list(read_cutouts(data / "cutouts"))
        rows = {
            name: ground_scores(segmenter, labelled(data / "floors" / name, [1]), objects)
            for name in ("stock", "hospital")
        }
        results.add("Floors", rows, places={})
        stills = [rgb for name in rows for rgb, _, _ in labelled(data / "floors" / name, [1])][::9]
        rows = {name: under_a_cover(segmenter, stills, name) for name in COVERS}
        results.add("% of what a cover hides", rows, places={})
        return
    if "kitti" in parts:
        chosen = slice(20) if tune else slice(20, None)
        results.add(
            "KITTI stills", {"dbnn": kitti_stills(segmenter, data / "kitti/semantics", chosen)}, places={}
        )
    if "cityscapes" in parts and not tune:
        results.add("Cityscapes", {"dbnn": cityscapes(segmenter, data / "cityscapes")}, places={})
    if "obstacles" in parts:
        results.add(
            "Obstacles",
            {name: obstacles(segmenter, spec) for name, spec in obstacle_sets(data, tune).items()},
            places={},
        )
    if "camvid" in parts and not tune:
        clip, base = load_clip(f"{data}/camvid/val@0:70"), remembering(segmenter)
        results.add(
            "CamVid",
            {method: score(base.fork(method=method), clip, 30) for method in arguments.methods},
        )
    if "unfamiliar" in parts:
        levels = [
            mean_epistemic(segmenter, f"{data}/{spec}")
            for spec in ("clips/indoor.mp4@0:40", "camvid/val@30:70")
        ]
        row = correlation_with_mu(segmenter, f"{data}/kitti/drive/image_02@30:100")
        row["indoor clip over CamVid"] = levels[0] / levels[1]
        results.add("Epistemic", {"dbnn": row}, places=dict.fromkeys(row, 2))


if __name__ == "__main__":
    main()
