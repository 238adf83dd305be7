"""Says when labels make a figure mean less than it seems to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.evaluation.records import MethodSummary
from dbnn_ros.util.classes import Classes


def of_mapping(grouping: Grouping, classes: Classes, safe: Sequence[int]) -> Iterator[str]:
    safe_ids, unsafe_ids = grouping.safe_and_unsafe(safe)
    if grouping.voided:
        label = grouping.voided[0]
        kept = ",".join(classes.names[i] for i in grouping.groups if i < len(classes))
        cure = "CLASS" if grouping.scores_classes(len(classes)) else f"not:{kept}"
        yield (
            f"The label {', '.join(grouping.voided)} is mapped to void, so whatever the model claims there "
            "is never counted, and IoU and missed hazard look too good. To count it, pass --map "
            f"'{label}={cure}'."
        )
    if not safe:
        yield "No class is safe, so safety is not scored. Name some with --set safe_classes=A,B."
    elif not grouping.has_obstacles(len(classes)):
        for index in sorted(grouping.titles.keys() - {*safe_ids, *unsafe_ids}):
            yield (
                f"The label {grouping.titles[index]} stands for both safe and unsafe classes, so it is left "
                "out of missed hazard and false alarms."
            )


def of_result(row: MethodSummary) -> Iterator[str]:
    present = [name for name, iou in row.get("class_iou", {}).items() if iou is not None]
    if len(present) == 1:
        yield (
            f"Only {present[0]} is labelled, so false {present[0]} is never counted, and accuracy, IoU and "
            "calibration are meaningless."
        )
