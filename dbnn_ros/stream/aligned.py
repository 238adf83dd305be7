"""Aligned DBNN, the default method: which passes a frame gets, and how they join the history."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Protocol

import torch

from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.settings import Settings
from dbnn_ros.stream.context import FrameContext
from dbnn_ros.stream.flow import Motion, MotionEstimator
from dbnn_ros.stream.fusion import History, as_member, fuse, with_epistemic
from dbnn_ros.stream.histogram import Histogram, OchParameters
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.stream.search import Key, make_search
from dbnn_ros.util.threads import in_background

Samples = Sequence[int | None]
"""The weight sample of each of a frame's passes."""

_SHORT_BURST = 2
"""Passes of a burst while frames are being dropped. A camera moves on during a burst, and the motion
missed during a long one would call for another."""
_ADAPTATION, _MOST_USUAL_LOSS = 0.3, 0.15
"""At speed, foliage and the nearest ground lose their history on every frame, and no burst would keep it
for them. That usual loss is followed at this rate a frame, up to this share of the picture."""


class Step(Protocol):
    """Runs a frame's flow, passes and fusion, on the host or on a GPU. It owns the history."""

    def start(self, now: FrameContext, likely: Samples) -> None:
        """Take a frame. A GPU begins on the passes that it is likely to get, and a spare core on the flow."""

    def motion(self, now: FrameContext) -> Motion | None:
        """None for a first frame."""

    def forget(self) -> None:
        """Empty the history, as after a cut."""

    def finish(self, now: FrameContext, samples: Samples) -> Mixture:
        """Fuse the frame with these passes, and make it a part of the history."""


class HostStep:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._estimator = settings, MotionEstimator(settings)
        self._history: History | None = None
        self._scored: list[str] = []
        self._classes = 0
        self._motion: Callable[[], Motion | None] | None = None

    def start(self, now: FrameContext, likely: Samples) -> None:
        work = partial(self._estimator.update, now.small, now.body)
        self._motion = in_background(work).result if torch.get_num_threads() > 1 else work

    def motion(self, now: FrameContext) -> Motion | None:
        found, self._motion = self._motion, None
        return found() if found else self._estimator.update(now.small, now.body)

    def forget(self) -> None:
        self._history = None
        self._estimator.forget_flow()

    def finish(self, now: FrameContext, samples: Samples) -> Mixture:
        passes = [now.forward(sample) for sample in samples]
        if passes:
            (_, *self._scored), self._classes = passes[0], len(next(iter(passes[0].values())))
        fresh = [as_member(maps, now.variance_offset) for maps in passes]
        history = self._history or History.empty(fresh[0], self._settings)
        flow = self._estimator.flow_like(history.members[0])
        self._history, planes = fuse(history, fresh, flow, self._classes, self._settings)
        planes = with_epistemic(planes, self._scored, self._settings)
        return Mixture.of_planes(planes, self._scored)


class AlignedDbnn:
    """OCH_Z decides whether a frame gets a pass; flow carries OCH_Y along either way."""

    def __init__(self, weights: WeightIndex, settings: Settings, step: Step | None = None) -> None:
        self._weights, self._settings, self._step = weights, settings, step or HostStep(settings)
        self._forget()

    def _forget(self) -> None:
        settings = self._settings
        rng = random.Random(settings.seed)
        self._order = list(islice(self._weights.cycle(rng), self._weights.size or 1))
        self._och_z: Histogram[None] = Histogram(
            OchParameters(settings.z_size, settings.z_decay, settings.pass_probability),
            rng,
            make_search(settings.search, settings.z_size, settings.seed, self._weights.coordinates),
        )
        self._turn = self._skips = 0
        self._usual_loss = 0.0
        self._step.forget()

    def start(self, now: FrameContext) -> None:
        skips = self._turn and self._settings.pass_probability < 1 and self._skips < self._settings.max_skips
        self._step.start(now, [] if skips else self._samples(now, burst=not self._turn))

    def step(self, now: FrameContext) -> Mixture:
        motion = self._step.motion(now)
        surprise = self._surprise(motion.lost_share) if motion else 1.0
        if surprise > self._settings.cut_share and self._turn:
            self._forget()
        # One sample has no spread, which would read as certainty; a burst gives it some.
        burst = not self._turn or surprise > self._settings.burst_share
        samples = [] if self._may_skip(now, motion, burst) else self._samples(now, burst)
        self._turn += len(samples)
        self._skips = 0 if samples else self._skips + 1
        return self._step.finish(now, samples)

    def _surprise(self, lost: float) -> float:
        """The share of the picture that lost its history, beyond what this drive loses on every frame."""
        surprise = lost - self._usual_loss
        self._usual_loss = min(self._usual_loss + _ADAPTATION * surprise, _MOST_USUAL_LOSS)
        return surprise

    def _samples(self, now: FrameContext, burst: bool) -> Samples:
        settings, order = self._settings, self._order
        wanted = settings.samples_per_frame
        if burst:
            wanted = max(wanted, min(settings.burst, _SHORT_BURST) if now.behind else settings.burst)
        return [order[(self._turn + index) % len(order)] for index in range(min(wanted, len(order)))]

    def _may_skip(self, now: FrameContext, motion: Motion | None, burst: bool) -> bool:
        """Whether OCH_Z gains no codevector from this frame. At a pass_probability of 1 it always would."""
        if self._settings.pass_probability == 1:
            return False
        overdue = self._skips >= self._settings.max_skips
        needed = burst or overdue or (motion is not None and motion.something_appeared)
        key = Key(now.thumbnail, self._order[self._turn % len(self._order)])
        return not self._och_z.update(key, force=needed).gained
