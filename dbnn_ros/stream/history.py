"""The aligned OCH_Y: recent predictions, each with a flow to the current frame and a trust."""

from __future__ import annotations

import cv2
import numpy as np
import torch
from torch import Tensor

from dbnn_ros.data.images.resize import Size
from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.stream.flow import Motion
from dbnn_ros.stream.histogram import decay_factor
from dbnn_ros.stream.kernels.compiled import kernels_for
from dbnn_ros.stream.kernels.transfer import upload
from dbnn_ros.stream.mixture import Mixture

_TRUST_FLOOR = 1e-3
"""Added on a skipped frame, so that a pixel with no trusted history still has weights to divide by."""
_ENOUGH_TRUST = 0.1
"""On a skipped frame, a pixel whose best history has less trust than this is partly a guess."""
_GUESS = 0.25
"""The share of its log-probabilities that a pure guess keeps: the same label, at little confidence."""
_SHARPENING = 1 / 6
"""Times the Laplacian. One bilinear sampling adds a twelfth of it on average, and as much again is
allowed for errors in the flow."""


class AlignedHistory:
    """``size`` predictions, oldest first, each in its own frame. Each holds all maps of a pass.

    Only the flows are resampled from frame to frame, so blur does not build up in a
    prediction. Counts decay by γ = exp(-λ/N) as in Algorithm 1, with two departures: a
    prediction keeps its own credit instead of splitting its nearest neighbour's, and the
    lightest codevector, which is then the oldest, goes instead of a random one.
    """

    def __init__(self, size: int, decay: float) -> None:
        self._size, self._decay = size, decay
        self._scored: list[str] = []
        self.counts: list[float] = []
        self._past: list[Tensor] = []
        self._fresh: list[Tensor] = []
        self._tracks = torch.empty(0)
        """One for each past prediction, as ``kernels/plain.py`` defines them."""

    @property
    def is_empty(self) -> bool:
        return not self.counts

    def step(self, motion: Motion | None, predictions: list[Maps], count: float) -> Mixture:
        """Move to a new frame, add its predictions (none, if it is skipped), and mix.

        All of a frame's own predictions count, even if they are more than ``size``.
        """
        if predictions:
            self._scored = list(predictions[0])[1:]
            counts = self.counts + [count] * len(predictions)
            kept = decay_factor(self._decay, sum(counts))
            self.counts = [value * kept for value in counts[-max(self._size, len(predictions)) :]]
        self._carry(motion, len(self.counts) - len(predictions))
        self._fresh = [torch.cat(list(maps.values())) for maps in predictions]
        return self._mix()

    def _carry(self, motion: Motion | None, keep: int) -> None:
        """Compose the frame's motion into the tracks of the newest ``keep`` predictions."""
        if motion is None or keep == 0:
            self._past, self._tracks = [], torch.empty(0)
            return
        fresh, like = self._fresh[-keep:], (self._past or self._fresh)[0]
        older, kernels = keep - len(fresh), kernels_for(like)
        self._past = self._past[len(self._past) - older :] + [kernels.sharpen(p, _SHARPENING) for p in fresh]
        step = upload(_as_track(motion, (like.size(2), like.size(1))), like.device)
        composed = [kernels.compose(self._tracks[-older:], step)] if older else []
        self._tracks = torch.cat([*composed, step.expand(len(fresh), -1, -1, -1)])

    def _mix(self) -> Mixture:
        """Each pixel's mixture, with weights count × trust."""
        members = self._past + self._fresh
        classes, floor = len(members[0]) - len(self._scored), 0.0 if self._fresh else _TRUST_FLOOR
        planes = kernels_for(members[0]).mix(members, self._tracks, self.counts, classes, floor)
        mixture = Mixture.of_planes(planes, self._scored)
        if not self._fresh:
            # Where the flow finds no history, old labels lose their support and most of their confidence.
            known = self._tracks[:, 2].amax(dim=0) * (1 / _ENOUGH_TRUST)
            mixture.logits.mul_((_GUESS + known).clamp_max_(1))
            mixture.support.mul_(known.clamp_max_(1))
        return mixture


def _as_track(motion: Motion, size: Size) -> Tensor:
    track = np.empty((3, size[1], size[0]), np.float32)
    track[:2] = 2 * cv2.resize(motion.flow, size).transpose(2, 0, 1)
    track[2] = cv2.resize(motion.trust, size, interpolation=cv2.INTER_AREA)
    return torch.from_numpy(track)
