"""``dbnn learn`` on several kinds of source, scored by the whole node's hazard on other frames."""

from __future__ import annotations

import resource
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from heapq import nlargest
from pathlib import Path
from random import Random

import numpy as np
from common import read

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.images.resize import resize_picture
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.own_ground.pick import pick
from dbnn_ros.linear_head.knowledge import merged
from dbnn_ros.util.classes import CAMVID, VOID
from product.bags import CAR, rgbd_frames, write_kitti, write_rgbd
from product.run import Run
from product.stills import ROAD

Case = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A picture, where it is truly safe, and where truly unsafe."""
OFFROAD = "void smooth_trail traversable_grass rough_trail puddle obstacle low_vegetation high_vegetation sky"
LESSONS = ["corridors", "hospital", "hospital added to indoor", "offroad", "kitti stills", "rgbd"]
LESSONS += ["kitti drive", "kitti, ten minutes"]


def labelled(
    folder: Path, safe: Iterable[int], start: int = 0, masks: str = "labels", void: int = VOID
) -> Iterator[Case]:
    for file in sorted((folder / "images").iterdir())[start:]:
        ids = read(folder / masks / f"{file.stem}.png")
        ground = np.isin(ids, list(safe))
        yield read(file), ground, ~ground & (ids != void)


def ground_scores(segmenter: Segmenter, cases: Iterable[Case], objects: list[np.ndarray]) -> dict[str, float]:
    """Each frame is a still. On every fourth, an object an eighth of the picture high is pasted on the
    ground.
    """
    counts, caught, random = np.zeros(4), [], np.random.default_rng(0)
    for number, (rgb, safe, unsafe) in enumerate(cases):
        segmenter.reset()
        flagged = segmenter.step(rgb).hazard >= 0.5
        counts += [(safe & flagged).sum(), safe.sum(), (unsafe & ~flagged).sum(), unsafe.sum()]
        side = len(rgb) // 8
        room = np.argwhere((safe & ~flagged)[side:, side:] & safe[:-side, :-side] & safe[side:, :-side])
        if number % 4 == 0 and len(room):
            (top, left), thing = (
                room[random.integers(len(room))],
                resize_picture(objects[number // 4 % len(objects)], (side, side)),
            )
            box, solid, rgb = np.s_[top : top + side, left : left + side], thing[..., 3] > 127, rgb.copy()
            rgb[box][solid] = thing[solid][:, :3]
            segmenter.reset()
            caught.append((segmenter.step(rgb).hazard[box][solid] >= 0.5).mean() > 0.25)
    return {
        "ground flagged, %": 100 * counts[0] / counts[1],
        "rest called safe, %": 100 * counts[2] / counts[3],
        "ground IoU": 100 * (counts[1] - counts[0]) / (counts[1] + counts[2]),
        "pasted objects caught, %": 100 * float(np.mean(caught)),
    }


def learn(out: Path, *words: object) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "dbnn_ros", "learn", *words, "--out", out, "--overwrite"]
    subprocess.run(list(map(str, command)), check=True)
    most = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    return {"seconds": time.perf_counter() - start, "most GB so far": most}


def lesson(part: str, data: Path, folder: Path) -> tuple[list[object], Iterable[Case]]:
    """The words for ``dbnn learn``, and the frames to score."""

    def ten(source: str, step: int) -> str:
        return f"{data / source}@{','.join(str(step * number) for number in range(10))}"

    def listed(name: str, names: str) -> Path:
        (folder / name).write_text(names.replace(" ", "\n"))
        return folder / name

    words: list[object]
    floors: list[object] = [
        "--safe-classes=floor",
        "--classes",
        Path(__file__).parents[2] / "recipes/floors.txt",
    ]
    if part == "corridors":
        return [ten("floors/corridors", 15), *floors], labelled(data / "floors/corridors", [1], 150)
    if part.startswith("hospital"):
        words = ["--add-to=indoor"] if "indoor" in part else floors
        return [ten("floors/hospital", 3), *words], labelled(data / "floors/hospital", [1], 35)
    if part == "offroad":
        words = [ten("offroad/images", 20), "--labels", data / "offroad/masks"]
        words += [
            "--classes",
            listed("offroad.txt", OFFROAD[5:]),
            "--label-classes",
            listed("ids.txt", OFFROAD),
        ]
        words += ["--safe-classes=smooth_trail,traversable_grass,rough_trail"]
        return words, labelled(data / "offroad", [1, 2, 3], 210, "masks", 0)
    if part == "rgbd":
        cases = [(rgb, abs(up) < 0.05, up > 0.2) for rgb, _, _, up in rgbd_frames(data / "rgbd")[50:]]
        return [f"{write_rgbd(data / 'rgbd', folder / 'rgbd.mcap')}@0:50"], cases
    if part == "kitti stills":
        names = " ".join(CAMVID.names)
        words = [ten("kitti/semantics", 2), "--classes", listed("camvid.txt", names), "--safe-classes=road"]
        words += ["--label-classes", listed("camvid_ids.txt", f"{names} void")]
    else:
        words = [write_kitti(data / "kitti/drive", folder / f"{part}.mcap", 60 if "ten" in part else 1)]
        words += [f"--set={name}={value}" for name, value in CAR.items()]
    return words, labelled(data / "kitti/semantics", [ROAD], 20, void=11)


def epistemic(segmenter: Segmenter, cases: Iterable[Case]) -> float:
    """Its mean on true ground."""
    levels = []
    for rgb, safe, _ in cases:
        segmenter.reset()
        levels.append(segmenter.step(rgb).epistemic[safe])
    return float(np.concatenate(levels).mean())


def adding(data: Path, folder: Path, objects: list[np.ndarray]) -> dict[str, dict[str, float]]:
    """Two of the bundles that were just learnt, alone and merged, on every third frame of both places."""
    places, rows = ("hospital", "offroad"), {}
    merged([Bundle.open(folder / place) for place in places]).write(folder / "merged")
    cases = {place: list(lesson(place, data, folder)[1])[::3] for place in places}
    for name in (*places, "merged"):
        segmenter = Segmenter.load(folder / name)
        for place in places:
            rows[f"{name} on {place}"] = ground_scores(segmenter, cases[place], objects)
            rows[f"{name} on {place}"]["epistemic"] = epistemic(segmenter, cases[place])
    return rows


def picking(data: Path, folder: Path) -> dict[str, dict[str, float]]:
    """Three picks by the corridors' bundle, from 60 other frames of them and two each of three new places."""
    pool = {
        "corridors": f"{data}/floors/corridors@150:210",
        "hospital": f"{data}/floors/hospital@40,60",
        "offroad": f"{data}/offroad/images@220,260",
        "street": f"{data}/kitti/semantics@30,70",
    }
    sources = [open_source(source) for source in pool.values()]
    chosen = [source for source, _ in pick(sources, Segmenter.load(folder / "corridors"), 3)]
    return {place: {"picks": chosen.count(number)} for number, place in enumerate(pool)}


def against_no_posterior(data: Path, folder: Path) -> dict[str, dict[str, float]]:
    """The corridors' bundle, on stills of those corridors and of three other places.

    A place is told by a frame's mean epistemic uncertainty, or with no posterior by its mean entropy.
    """
    known = list(labelled(data / "floors/corridors", [1], 150))[::5]
    others = [*labelled(data / "floors/hospital", [1]), *labelled(data / "floors/stock", [1])][::4]
    others += list(labelled(data / "offroad", [1, 2, 3], 210, "masks", 0))[::6]
    base, rows = Segmenter.load(folder / "corridors"), {}
    for method in ("dbnn", "du", "dnn"):
        segmenter, levels, hazards = base.fork(method=method), [], []
        for rgb, safe, unsafe in known + others:
            segmenter.reset()
            p = segmenter.step(rgb)
            levels.append((p.epistemic if method == "dbnn" else p.entropy).mean())
            hazards.append((p.hazard[safe][::20], p.hazard[unsafe][::20]))
        on_safe, on_unsafe = map(np.concatenate, zip(*hazards[len(known) :], strict=True))
        is_higher = np.array(levels[len(known) :])[:, None] > levels[: len(known)]
        rows[method] = {"AUROC of a new place": 100 * is_higher.mean()} | {
            f"missed at {alarms}% false alarms": 100
            * np.mean(on_unsafe < np.percentile(on_safe, 100 - alarms))
            for alarms in (20, 30)
        }
    return rows


def choosing(data: Path, folder: Path, objects: list[np.ndarray]) -> dict[str, dict[str, float]]:
    """Four frames are added to that bundle from 60 of its corridors, 6 of the hospital and 8 of shops."""
    spans = {"corridors": range(150, 210), "hospital": range(0, 30, 5), "stock": range(0, 56, 7)}

    def spec(place: str, frames: Iterable[int]) -> str:
        return f"{data}/floors/{place}@{','.join(map(str, sorted(frames)))}"

    sources, segmenter = [open_source(spec(*s)) for s in spans.items()], Segmenter.load(folder / "corridors")
    plain = segmenter.fork(method="dnn")
    entropy = {
        (n, f.index): plain.step(f.rgb()).entropy.mean()
        for n, s in enumerate(sources)
        for f in s
        if f.index in s.selection
    }
    choices = {
        "none": [],
        "variance": pick(sources, segmenter, 4),
        "entropy": nlargest(4, entropy, entropy.__getitem__),
    }
    choices |= {f"random {seed}": Random(seed).sample(list(entropy), 4) for seed in range(2)}
    cases, rows = (
        {p: list(labelled(data / "floors" / p, [1], n))[::3] for p, n in (("hospital", 35), ("stock", 60))},
        {},
    )
    for name, chosen in choices.items():
        if chosen:
            words = [spec(list(spans)[n], (f for s, f in chosen if s == n)) for n in {s for s, _ in chosen}]
            learn(folder / "chosen", *words, "--add-to", folder / "corridors")
            segmenter = Segmenter.load(folder / "chosen")
        rows[name] = {place: ground_scores(segmenter, cases[place], objects)["ground IoU"] for place in cases}
    return rows


def learning(run: Run) -> None:
    """dbnn learn on eight kinds of source, and two of the bundles merged."""
    for part in LESSONS:
        words, cases = lesson(part, run.data, run.folder)
        row = learn(run.folder / part, *words)
        row |= ground_scores(Segmenter.load(run.folder / part), cases, run.objects)
        run.results.add(part, {"learnt": row}, places={"seconds": 0})
    run.results.add("merged", adding(run.data, run.folder, run.objects), places={"epistemic": 4})


def posterior(run: Run) -> None:
    """What the posterior is worth, beside entropy."""
    data, folder = run.data, run.folder
    learn(folder / "corridors", *lesson("corridors", data, folder)[0])
    run.results.add("Three picks", picking(data, folder), places={"picks": 0})
    run.results.add("Places that were left out", against_no_posterior(data, folder), places={})
    run.results.add("Ground IoU after four more frames", choosing(data, folder, run.objects), places={})
