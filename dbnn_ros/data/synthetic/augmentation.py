"""One frame under all the changes at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from dbnn_ros.data.synthetic.floors import furnish
from dbnn_ros.data.synthetic.nuisance import (
    cast_shadows,
    expose,
    other_camera,
    paint_lanes,
    recolour,
    weather_ground,
)
from dbnn_ros.data.synthetic.objects import (
    cover_lens,
    paste_anomalies,
    paste_debris,
    paste_distant,
    paste_familiar,
)


@dataclass(frozen=True)
class StrongAugmentation:
    """``ground`` is the class that the robot moves on, and ``donor`` gives another frame with its labels.

    A share ``with_objects`` of the frames gets 1 to ``most_objects`` anomalies. The ``kind`` "street" adds
    distant ones, and lets the ground's wear spill onto pavements. "indoor" adds what lies on floors,
    and covers on the lens.
    """

    ground: int
    donor: Callable[[Generator], tuple[np.ndarray, np.ndarray]]
    cutouts: Sequence[np.ndarray] = ()
    with_objects: float = 0.6
    most_objects: int = 4
    kind: str = "strong"

    def __call__(self, rng: Generator, rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the picture, and changes both arguments. Light and camera come after the pasting,
        so that they fall on pasted things too and leave no seam to tell them by.
        """
        ground, street = labels == self.ground, self.kind == "street"
        if rng.uniform() < 0.7:
            rgb = expose(rng, rgb)
        for _ in range(rng.integers(3)):
            rgb = recolour(rng, rgb, labels == labels.flat[rng.integers(labels.size)])
        if rng.uniform() < 0.7:
            rgb = weather_ground(rng, rgb, ground, spill=street and rng.uniform() < 0.7)
        if self.kind == "indoor":
            rgb = furnish(rng, rgb, labels, ground)
        if rng.uniform() < 0.3:
            paste_familiar(rng, rgb, labels, *self.donor(rng))
        if street:
            paste_distant(rng, rgb, labels, self.ground, self.cutouts)
        if rng.uniform() < self.with_objects:
            count = int(rng.integers(self.most_objects)) + 1
            paste_anomalies(rng, rgb, labels, self.ground, self.cutouts, count)
        if rng.uniform() < 0.35:
            rgb = cast_shadows(rng, rgb, ground)
        if self.kind == "indoor" and rng.uniform() < 0.14:
            rgb = cover_lens(rng, rgb, labels)
        return other_camera(rng, rgb)

    def litter(self, rng: Generator, rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Put debris, which is an obstacle, and paint, which is none, on an augmented frame."""
        if rng.uniform() < 0.2:
            rgb = paint_lanes(rng, rgb, labels == self.ground)
        if rng.uniform() < 0.6:
            paste_debris(rng, rgb, labels, self.ground, self.cutouts)
        return rgb
