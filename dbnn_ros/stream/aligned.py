"""Aligned DBNN, the default method."""

from __future__ import annotations

import random

import numpy as np
from torch import Tensor

from dbnn_ros.settings import Settings
from dbnn_ros.stream.histogram import Histogram, Rules
from dbnn_ros.stream.history import AlignedHistory
from dbnn_ros.stream.mixture import Forward, Mixture
from dbnn_ros.stream.motion import MotionEstimator
from dbnn_ros.stream.search import Key, make_search
from dbnn_ros.stream.weights import WeightIndex

_SHORT_BURST = 2


class AlignedDbnn:
    """OCH_Z decides whether a frame gets a pass; flow carries OCH_Y along either way."""

    def __init__(self, weights: WeightIndex, settings: Settings) -> None:
        self._weights, self._settings = weights, settings
        self._motion = MotionEstimator(settings.trust_scale)
        self._forget()

    def _forget(self) -> None:
        settings = self._settings
        rng = random.Random(settings.seed)
        self._samples = self._weights.cycle(rng)
        self._next = next(self._samples)
        self._och_z: Histogram[None] = Histogram(
            Rules(settings.z_size, settings.z_decay, settings.pass_probability),
            rng,
            make_search(settings.search, settings.z_size, settings.seed, self._weights.coordinates),
        )
        self._och_y = AlignedHistory(settings.y_size, settings.y_decay)
        self._skips = 0

    def step(self, rgb: np.ndarray, thumbnail: Tensor, forward: Forward, behind: bool) -> Mixture:
        settings = self._settings
        motion = self._motion.update(rgb)
        lost = motion.lost_share if motion else 1.0
        if lost > settings.cut_share:
            self._forget()

        # One sample has no spread, which would read as certainty; a burst gives it some.
        burst = not self._och_y.counts or lost > settings.burst_share
        needed = burst or settings.pass_probability == 1 or self._skips >= settings.max_skips
        needed = needed or (motion is not None and motion.something_appeared)
        passes = 0
        if self._och_z.update(Key(thumbnail, self._next), force=needed).gained:
            # A camera moves on during a burst, and the motion missed would call for another.
            size = min(settings.burst, _SHORT_BURST) if behind else settings.burst
            wanted = max(settings.samples_per_frame, size if burst else 1)
            passes = min(wanted, settings.y_size, self._weights.size or 1)
        self._skips = 0 if passes else self._skips + 1

        predictions = []
        for _ in range(passes):
            predictions.append(forward(self._next))
            self._next = next(self._samples)
        return self._och_y.step(motion, predictions, 1 / min(settings.samples_per_frame, passes or 1))
