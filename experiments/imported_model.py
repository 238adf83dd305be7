"""What a bundle with any classes gives after ``dbnn fit``: NLL against its own dnn, doubt indoors, and
novelty.

With --tune, only frames that may be tuned on are used.
"""

from __future__ import annotations

import numpy as np
from common import Results, load_clip, parser, remembering
from other_cameras import obstacle_sets, obstacles, stills

from dbnn_ros import Segmenter


def level(segmenter: Segmenter, spec: str, warm: int = 0) -> float:
    """Mean epistemic uncertainty, after ``warm`` frames."""
    segmenter.reset()
    return float(np.mean([segmenter.step(rgb).epistemic.mean() for rgb, _ in load_clip(spec)][warm:]))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--tune", action="store_true")
    arguments = options.parse_args()
    data, results = arguments.data, Results(arguments.out)
    base = remembering(Segmenter.load(arguments.bundle))
    if arguments.tune:
        labelled, street, room = "camvid/val@0,10,20,29", "camvid/val@0:15", "rgbd/color@0:12"
    else:
        labelled, street, room = "cityscapes/leftImg8bit/val", "camvid/val@25:70", "clips/indoor.mp4@0:60"
    results.add(labelled, {m: stills(base.fork(method=m), [f"{data}/{labelled}"]) for m in ("dbnn", "dnn")})
    row = {"street": level(base, f"{data}/{street}", warm=5), "indoors": level(base, f"{data}/{room}")}
    row["ratio"] = row["indoors"] / row["street"]
    results.add("Epistemic", {"dbnn": row}, places={"street": 4, "indoors": 4})
    sets = obstacle_sets(data, arguments.tune)
    results.add("Obstacles", {title: obstacles(base, spec) for title, spec in sets.items()}, places={})


if __name__ == "__main__":
    main()
