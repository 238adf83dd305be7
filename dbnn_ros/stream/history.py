"""The aligned OCH_Y: recent predictions, each with a flow to the current frame and a trust."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.stream.histogram import decay_factor
from dbnn_ros.stream.mixture import Mixer, Mixture
from dbnn_ros.stream.motion import Motion

_TRUST_FLOOR = 1e-3
_SHARPENING = 1 / 6


class AlignedHistory:
    """At most ``size`` predictions (C×h×w logits), stored as they were made.

    Only the flows are resampled from frame to frame, so blur does not build up in a
    prediction. Counts decay by γ = exp(-λ/N) as in Algorithm 1, with two departures that
    measure better: a prediction keeps its own credit instead of splitting its nearest
    neighbour's, and the lightest codevector goes instead of a random one.
    """

    def __init__(self, size: int, decay: float, like: Tensor) -> None:
        self._decay = decay
        height, width = like.shape[1:]
        self._logits = like.new_zeros(size, *like.shape)
        # For each codevector: the way back to its frame (x, y; the picture spans 2), and trust.
        self._tracks = like.new_zeros(size, 3, height, width)
        self._identity = F.affine_grid(
            torch.eye(2, 3).to(like)[None], [1, 1, height, width], align_corners=False
        )
        self.counts: list[float] = []
        self._fresh: list[int] = []

    def advance(self, motion: Motion) -> None:
        """Carry every codevector into the new frame."""
        size = self._logits.shape[:1:-1]
        step = np.empty((3, size[1], size[0]), np.float32)
        step[:2] = 2 * cv2.resize(motion.flow, size, interpolation=cv2.INTER_LINEAR).transpose(2, 0, 1)
        step[2] = cv2.resize(motion.trust, size, interpolation=cv2.INTER_AREA)
        moved = torch.from_numpy(step).to(self._tracks)
        used = len(self.counts)
        grid = (self._identity + moved[:2].permute(1, 2, 0)).expand(used, -1, -1, -1)
        tracks = _sample(self._tracks[:used], grid)
        torch.add(tracks[:, :2], moved[:2], out=self._tracks[:used, :2])
        torch.mul(tracks[:, 2], moved[2], out=self._tracks[:used, 2])
        for slot in set(self._fresh):
            self._logits[slot] = _sharpened(self._logits[slot])
        self._fresh = []

    def insert(self, predictions: list[Tensor], count: float) -> None:
        """Add this frame's predictions, each with ``count``."""
        kept = decay_factor(self._decay, sum(self.counts) + count * len(predictions))
        for logits in predictions:
            if len(self.counts) < len(self._logits):
                self.counts.append(0.0)
            slot = self.counts.index(min(self.counts))
            self.counts[slot] = count
            self._fresh.append(slot)
            self._logits[slot] = logits
            self._tracks[slot, :2] = 0
            self._tracks[slot, 2] = 1
        self.counts = [value * kept for value in self.counts]

    def mix(self) -> Mixture:
        """Each pixel's mixture, with weights count × trust."""
        used = len(self.counts)
        tracks = self._tracks[:used]
        members = _sample(self._logits[:used], self._identity + tracks[:, :2].permute(0, 2, 3, 1))
        trust = tracks[:, 2]
        counts = trust.new_tensor(self.counts)[:, None, None]
        mixer = Mixer()
        if self._fresh:
            mixer.add(members, counts * trust)
            return mixer.result()
        # No pass ran. Where the flow finds no history, the old labels are only a guess:
        # they lose their support, and their confidence falls towards chance.
        mixer.add(members, counts * (trust + _TRUST_FLOOR))
        mixture = mixer.result()
        best = trust.amax(dim=0)
        return replace(
            mixture,
            logits=mixture.logits * (0.25 + 10 * best).clamp_max_(1),
            support=mixture.support * (10 * best).clamp_max_(1),
        )


def _sharpened(logits: Tensor) -> Tensor:
    """Offsets the blur that a stored prediction will meet, which thin classes suffer from most.

    One bilinear sampling adds a twelfth of the Laplacian on average; as much again is allowed
    for errors in the flow.
    """
    padded = F.pad(logits, (1, 1, 1, 1), mode="replicate")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1]
    around.add_(padded[:, 1:-1, :-2]).add_(padded[:, 1:-1, 2:])
    return around.mul_(-_SHARPENING).add_(logits, alpha=1 + 4 * _SHARPENING)


def _sample(maps: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)
