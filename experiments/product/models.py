"""The model card's figures for one bundle, with the whole node and its default settings."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from common import load_clip, read, remembering, score

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.metrics import class_iou
from product.covers import COVERS, covered
from product.own_ground import ground_scores, labelled
from product.run import Run
from product.stills import CAR, PEOPLE, ROAD, cityscapes, obstacles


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


def other_cameras(run: Run) -> None:
    """Stills of KITTI and Cityscapes."""
    row = kitti_stills(
        run.segmenter, run.data / "kitti/semantics", slice(20) if run.tune else slice(20, None)
    )
    run.results.add("KITTI stills", {"dbnn": row}, places={})
    if not run.tune:
        run.results.add("Cityscapes", {"dbnn": cityscapes(run.segmenter, run.data / "cityscapes")}, places={})


def real_obstacles(run: Run) -> None:
    """Photographs of obstacles on roads. It takes a bundle with any classes."""
    sets = ("tune@:20", "tune@20:") if run.tune else ("road_obstacle", "road_anomaly", "lost_and_found")
    rows = {name: obstacles(run.segmenter, f"{run.data}/obstacles/{name}") for name in sets}
    run.results.add("Obstacles", rows, places={})


def video(run: Run) -> None:
    """Four methods on CamVid's video."""
    start, stop = (10, 30) if run.tune else (30, 70)
    clip, base = load_clip(f"{run.data}/camvid/val@0:{stop}"), remembering(run.segmenter)
    methods = ("dbnn", "mu", "du", "dnn")
    run.results.add("CamVid", {method: score(base.fork(method=method), clip, start) for method in methods})


def unfamiliar(run: Run) -> None:
    """Epistemic uncertainty indoors, and against Monte Carlo's on a drive."""
    specs = ("clips/indoor.mp4@0:40", "camvid/val@30:70")
    indoors, street = (mean_epistemic(run.segmenter, f"{run.data}/{spec}") for spec in specs)
    row = correlation_with_mu(run.segmenter, f"{run.data}/kitti/drive/image_02@30:100")
    row["indoor clip over CamVid"] = indoors / street
    run.results.add("Epistemic", {"dbnn": row}, places=dict.fromkeys(row, 2))


def floors(run: Run) -> None:
    """Real floors, bare and under covers. It needs a bundle such as indoor."""
    cases = {name: list(labelled(run.data / "floors" / name, [1])) for name in ("stock", "hospital")}
    rows = {name: ground_scores(run.segmenter, some, run.objects) for name, some in cases.items()}
    run.results.add("Floors", rows, places={})
    stills = [rgb for some in cases.values() for rgb, _, _ in some][::9]
    rows = {name: under_a_cover(run.segmenter, stills, name) for name in COVERS}
    run.results.add("% of what a cover hides", rows, places={})
