"""The aligned OCH_Y: recent predictions, each with a flow to the current frame and a trust."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.networks.graph import Maps
from dbnn_ros.stream.histogram import decay_factor
from dbnn_ros.stream.mixture import Mixer, Mixture
from dbnn_ros.stream.motion import Motion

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
    """At most ``size`` predictions, oldest first, each in its own frame. Each holds all maps of a pass.

    Only the flows are resampled from frame to frame, so blur does not build up in a
    prediction. Counts decay by γ = exp(-λ/N) as in Algorithm 1, with two departures: a
    prediction keeps its own credit instead of splitting its nearest neighbour's, and the
    lightest codevector, which is then the oldest, goes instead of a random one.
    """

    def __init__(self, size: int, decay: float) -> None:
        self._size, self._decay = size, decay
        self._channels: dict[str, int] = {}
        self.counts: list[float] = []
        self._past: list[Tensor] = []
        self._fresh: list[Tensor] = []
        # For each past prediction: the way back to its frame (x, y; the picture spans 2), and trust.
        self._tracks = torch.empty(0)
        self._identity = torch.empty(0)

    @property
    def is_empty(self) -> bool:
        return not self.counts

    def step(self, motion: Motion | None, predictions: list[Maps], count: float) -> Mixture:
        """Move to a new frame, add its predictions (none, if it is skipped), and mix."""
        if predictions:
            self._channels = {name: len(values) for name, values in predictions[0].items()}
            counts = self.counts + [count] * len(predictions)
            kept = decay_factor(self._decay, sum(counts))
            self.counts = [value * kept for value in counts[-self._size :]]
        self._carry(motion, len(self.counts) - len(predictions))
        self._fresh = [torch.cat(list(maps.values())) for maps in predictions]
        return self._mix()

    def _carry(self, motion: Motion | None, keep: int) -> None:
        """Compose the frame's motion into the tracks of the newest ``keep`` predictions."""
        if motion is None or keep == 0:
            self._past = []
            return
        fresh = self._fresh[-keep:]
        older = keep - len(fresh)
        self._past = self._past[len(self._past) - older :] + [_sharpened(planes) for planes in fresh]
        like = self._past[0]
        height, width = like.shape[1:]
        if not self._identity.numel():
            self._identity = F.affine_grid(torch.eye(2, 3).to(like)[None], [1, 1, height, width], False)
        step = np.empty((3, height, width), np.float32)
        step[:2] = 2 * cv2.resize(motion.flow, (width, height)).transpose(2, 0, 1)
        step[2] = cv2.resize(motion.trust, (width, height), interpolation=cv2.INTER_AREA)
        moved = torch.from_numpy(step).to(like)
        tracks = moved.repeat(keep, 1, 1, 1)
        if older:
            before = self._sample(self._tracks[-older:], tracks[:older])
            tracks[:older, :2] += before[:, :2]
            tracks[:older, 2] *= before[:, 2]
        self._tracks = tracks

    def _sample(self, maps: Tensor, tracks: Tensor) -> Tensor:
        grid = (self._identity.permute(0, 3, 1, 2) + tracks[:, :2]).permute(0, 2, 3, 1)
        return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)

    def _mix(self) -> Mixture:
        """Each pixel's mixture, with weights count × trust."""
        mixer, past = Mixer(), len(self._past)
        counts = (self._past or self._fresh)[0].new_tensor(self.counts)[:, None, None]
        members, weights = [planes[None] for planes in self._fresh], counts
        if past:
            members.insert(0, self._sample(torch.stack(self._past), self._tracks))
            trust = self._tracks[:, 2] + (0 if self._fresh else _TRUST_FLOOR)
            weights = counts * F.pad(trust, (0, 0, 0, 0, 0, len(self._fresh)), value=1)
        by_name = torch.cat(members).split(list(self._channels.values()), dim=1)
        mixer.add(dict(zip(self._channels, by_name, strict=True)), weights)
        return mixer.result() if self._fresh else self._without_a_pass(mixer.result())

    def _without_a_pass(self, mixture: Mixture) -> Mixture:
        """Where the flow finds no history, the old labels lose their support and most of their confidence."""
        known = self._tracks[:, 2].amax(dim=0) * (1 / _ENOUGH_TRUST)
        return replace(
            mixture,
            logits=mixture.logits * (_GUESS + known).clamp_max_(1),
            support=mixture.support * known.clamp_max_(1),
        )


def _sharpened(planes: Tensor) -> Tensor:
    """Offsets the blur that a stored prediction will meet, which thin classes suffer from most."""
    padded = F.pad(planes, (1, 1, 1, 1), mode="replicate")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1]
    around.add_(padded[:, 1:-1, :-2]).add_(padded[:, 1:-1, 2:])
    return around.mul_(-_SHARPENING).add_(planes, alpha=1 + 4 * _SHARPENING)
