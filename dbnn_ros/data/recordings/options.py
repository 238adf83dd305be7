"""How to read a source, beyond its path."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dbnn_ros.data.recordings.label_map import LabelSets
from dbnn_ros.data.recordings.labels import LabelReader
from dbnn_ros.data.recordings.schemes import Scheme, listed_scheme, read_scheme
from dbnn_ros.util.classes import Classes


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
    own_scheme: Classes | None = None
    """What the labels' ids mean where neither a file nor the layout says; by default, ``classes``."""
    sets: LabelSets | None = None
    """For training, where a label may stand for any set of classes."""

    def label_reader(self, layout: Scheme | None = None) -> LabelReader:
        """The user's class file comes before the scheme that the ``layout`` implies."""
        assert self.classes is not None
        scheme = read_scheme(self.label_classes) if self.label_classes else layout
        if scheme is None and self.own_scheme:
            scheme = listed_scheme(self.own_scheme.names, self.own_scheme.colours)
        return LabelReader(self.classes, scheme, self.renames, self.sets)
