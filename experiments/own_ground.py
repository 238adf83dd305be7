"""``dbnn learn`` on four kinds of source, scored by the whole node's hazard on frames that it never saw."""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from bags import CAR, rgbd_frames, write_kitti, write_rgbd
from common import Results, parser
from other_cameras import ROAD, read

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.cutouts import read_cutouts
from dbnn_ros.images.resize import resize_picture
from dbnn_ros.util.classes import VOID

Case = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A picture, where it is truly safe, and where truly unsafe."""
OFFROAD = "void smooth_trail traversable_grass rough_trail puddle obstacle low_vegetation high_vegetation sky"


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


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--parts",
        nargs="+",
        default=["corridors", "offroad", "rgbd", "kitti", "kitti, no path", "kitti, ten minutes"],
    )
    options.add_argument("--keep", type=Path, help="a folder for the bundles and their previews")
    arguments = options.parse_args()
    data, results, objects = (
        arguments.data,
        Results(arguments.out),
        list(read_cutouts(arguments.data / "cutouts")),
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder, car = (
            arguments.keep or Path(scratch),
            [f"--set={name}={value}" for name, value in CAR.items()],
        )
        folder.mkdir(exist_ok=True)
        (folder / "offroad.txt").write_text(OFFROAD.replace("void ", "").replace(" ", "\n"))
        (folder / "ids.txt").write_text(OFFROAD.replace(" ", "\n"))
        for part in arguments.parts:
            words: list[object]
            if part == "corridors":
                words = [
                    f"{data}/floors/corridors@{','.join(map(str, range(0, 150, 15)))}",
                    "--safe-classes=floor",
                ]
                words += ["--classes", Path(__file__).parents[1] / "recipes/floors.txt"]
                cases: Iterable[Case] = labelled(data / "floors/corridors", [1], 150)
            elif part == "offroad":
                words = [
                    f"{data}/offroad/images@{','.join(map(str, range(0, 200, 20)))}",
                    "--labels",
                    data / "offroad/masks",
                ]
                words += ["--classes", folder / "offroad.txt", "--label-classes", folder / "ids.txt"]
                words += ["--safe-classes=smooth_trail,traversable_grass,rough_trail"]
                cases = labelled(data / "offroad", [1, 2, 3], 210, "masks", 0)
            elif part == "rgbd":
                words = [f"{write_rgbd(data / 'rgbd', Path(scratch, 'rgbd.mcap'))}@0:50"]
                cases = [(rgb, abs(up) < 0.05, up > 0.2) for rgb, _, _, up in rgbd_frames(data / "rgbd")[50:]]
            else:
                words = [
                    write_kitti(
                        data / "kitti/drive", Path(scratch, f"{part}.mcap"), 60 if "ten" in part else 1
                    ),
                    *car,
                    *["--no-path"] * ("no" in part),
                ]
                cases = labelled(data / "kitti/semantics", [ROAD], 20, void=11)
            command = [
                sys.executable,
                "-m",
                "dbnn_ros",
                "learn",
                *map(str, words),
                "--out",
                str(folder / part),
                "--overwrite",
            ]
            start = time.perf_counter()
            subprocess.run(command, check=True)
            row = {"seconds": time.perf_counter() - start}
            row["most GB so far"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
            row |= ground_scores(Segmenter.load(folder / part), cases, objects)
            results.add(part, {"learnt": row}, places={"seconds": 0})


if __name__ == "__main__":
    main()
