"""How to read a source, beyond its path."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dbnn_ros.classes import Classes
from dbnn_ros.files.class_list import read_classes
from dbnn_ros.recordings.labels import LabelReader, Scheme


@dataclass(frozen=True)
class SourceOptions:
    """Labels are looked for only when ``classes``, the ids to give them in, is set.

    TF and ``ranging_topic`` (depth or a cloud; by default the bag's only one) are read with ``geometry``.
    """

    topic: str | None = None
    rate: float | None = None
    bit_depth: int = 16
    classes: Classes | None = None
    labels: Path | None = None
    label_topic: str | None = None
    label_classes: Path | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    geometry: bool = False
    ranging_topic: str | None = None

    def label_reader(self, layout: Scheme | None = None) -> LabelReader:
        """The user's class file comes before the scheme that the ``layout`` implies."""
        assert self.classes is not None
        if self.label_classes:
            listed = read_classes(self.label_classes)
            layout = Scheme(listed.names, listed.colours)
        return LabelReader(self.classes, layout, self.renames)
