"""Aligned DBNN, the default method."""

from __future__ import annotations

import random

from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.settings import Settings
from dbnn_ros.stream.context import FrameContext
from dbnn_ros.stream.flow import Motion, MotionEstimator
from dbnn_ros.stream.histogram import Histogram, OchParameters
from dbnn_ros.stream.history import AlignedHistory
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.stream.search import Key, make_search
from dbnn_ros.stream.weights import WeightIndex

_SHORT_BURST = 2
"""Passes of a burst while frames are being dropped. A camera moves on during a burst, and the motion
missed during a long one would call for another."""
_ADAPTATION, _MOST_USUAL_LOSS = 0.3, 0.15
"""At speed, foliage and the nearest ground lose their history on every frame, and no burst would keep it
for them. That usual loss is followed at this rate a frame, up to this share of the picture."""


class AlignedDbnn:
    """OCH_Z decides whether a frame gets a pass; flow carries OCH_Y along either way."""

    def __init__(self, weights: WeightIndex, settings: Settings) -> None:
        self._weights, self._settings = weights, settings
        self._motion = MotionEstimator(settings)
        self._forget()

    def _forget(self) -> None:
        settings = self._settings
        rng = random.Random(settings.seed)
        self._samples = self._weights.cycle(rng)
        self._next = next(self._samples)
        self._och_z: Histogram[None] = Histogram(
            OchParameters(settings.z_size, settings.z_decay, settings.pass_probability),
            rng,
            make_search(settings.search, settings.z_size, settings.seed, self._weights.coordinates),
        )
        self._och_y = AlignedHistory(settings.y_size, settings.y_decay)
        self._skips = 0
        self._usual_loss = 0.0
        self._motion.forget_flow()

    def step(self, now: FrameContext) -> Mixture:
        motion = self._motion.update(now.small)
        surprise = self._surprise(motion.lost_share(now.body)) if motion else 1.0
        if surprise > self._settings.cut_share:
            self._forget()
        passes = self._passes(now, motion, surprise)
        predictions = self._predict(now, passes)
        self._skips = 0 if passes else self._skips + 1
        # The passes of an ordinary frame share one count, and each pass of a burst brings its own.
        count = 1 / min(self._settings.samples_per_frame, passes or 1)
        return self._och_y.step(motion, predictions, count)

    def _surprise(self, lost: float) -> float:
        """The share of the picture that lost its history, beyond what this drive loses on every frame."""
        surprise = lost - self._usual_loss
        self._usual_loss = min(self._usual_loss + _ADAPTATION * surprise, _MOST_USUAL_LOSS)
        return surprise

    def _passes(self, now: FrameContext, motion: Motion | None, surprise: float) -> int:
        settings = self._settings
        # One sample has no spread, which would read as certainty; a burst gives it some.
        burst = self._och_y.is_empty or surprise > settings.burst_share
        if self._may_skip(now, motion, burst):
            return 0
        wanted = settings.samples_per_frame
        if burst:
            wanted = max(wanted, min(settings.burst, _SHORT_BURST) if now.behind else settings.burst)
        return min(wanted, self._weights.size or 1)

    def _predict(self, now: FrameContext, passes: int) -> list[Maps]:
        """The first passes of a burst are whole. The others redraw only the late layers, on those trunks."""
        samples = [self._take_sample() for _ in range(passes)]
        whole = max(self._settings.samples_per_frame, self._settings.burst_trunks)
        if passes <= whole:
            return [now.forward(sample) for sample in samples]
        return [now.forward(sample, samples[index % whole]) for index, sample in enumerate(samples)]

    def _may_skip(self, now: FrameContext, motion: Motion | None, burst: bool) -> bool:
        """Whether OCH_Z gains no codevector from this frame. At a pass_probability of 1 it always would."""
        if self._settings.pass_probability == 1:
            return False
        overdue = self._skips >= self._settings.max_skips
        needed = burst or overdue or (motion is not None and motion.something_appeared)
        return not self._och_z.update(Key(now.thumbnail, self._next), force=needed).gained

    def _take_sample(self) -> int | None:
        sample, self._next = self._next, next(self._samples)
        return sample
