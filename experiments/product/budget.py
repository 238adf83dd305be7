"""A budget of missed hazard that is set on held-out CamVid frames, and what it gives on other frames."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from common import remembering

from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.evaluation.compare import evaluate_source
from dbnn_ros.evaluation.tally import Tally
from dbnn_ros.learning.fitting.budget import Budget, spend
from product.run import Run


def budget(run: Run) -> None:
    """What a budget of missed hazard that is set on CamVid gives on other frames."""
    base, data = remembering(run.segmenter), run.data

    def source(spec: str, **more: Any) -> Source:
        return open_source(f"{data}/{spec}", SourceOptions(classes=base.classes, **more))

    held_out = [source("camvid/val@0:30"), source("camvid/train@40:46,136:142,176:182,240:246")]
    min_safety, record = spend(Budget(0.5, 5), base, held_out)
    print(f"min_safety {min_safety}: {record}")
    others = {
        "CamVid val 30-69": [source("camvid/val@30:70")],
        "CamVid test": [source("camvid/test")],
        "Cityscapes": [source(f"cityscapes/leftImg8bit/{split}") for split in ("train", "val")],
        "KITTI road": [
            source(
                "kitti/road/image_2",
                rate=0.5,
                labels=data / "kitti/road/road",
                label_classes=Path("drivable"),
            )
        ],
    }
    rows: dict[str, dict[str, Any]] = {}
    for title, sources in others.items():
        segmenters = {"before": base.fork(min_safety=0), "after": base.fork(min_safety=min_safety)}
        results = [evaluate_source(segmenters, each) for each in sources]
        for name in segmenters:
            tally = Tally(len(base.classes))
            for result in results:
                tally.merge(result["tallies"][name])
            found = tally.summary(base.classes.names)
            row = rows.setdefault(title, {})
            row |= {f"missed {name}": found["missed_hazard"], f"alarms {name}": found["false_alarm"]}
    run.results.add("Per cent", rows, places=dict.fromkeys(rows["Cityscapes"], 2))
