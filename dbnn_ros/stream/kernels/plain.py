"""Each operation in plain PyTorch. This is their definition, and it runs on any device.

A *track* is 3×h×w: for each pixel, the way back to an earlier frame as x and y, in units of half the
picture, and how far that way is trusted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.data.images.planes import upsample
from dbnn_ros.data.images.resize import Size
from dbnn_ros.stream.kernels.mixer import LEAST_LOGIT, Mixer
from dbnn_ros.stream.kernels.transfer import upload


class Detail(NamedTuple):
    """What a softmax gives at full size. ``safe`` is the probability of the safe classes together."""

    labels: Tensor
    confidence: Tensor
    entropy: Tensor
    safe: Tensor
    probabilities: Tensor | None = None


def sharpen(planes: Tensor, amount: float) -> Tensor:
    """C×h×w, less ``amount`` times its Laplacian."""
    padded = F.pad(planes, (1, 1, 1, 1), mode="replicate")
    around = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1]
    around.add_(padded[:, 1:-1, :-2]).add_(padded[:, 1:-1, 2:])
    return around.mul_(-amount).add_(planes, alpha=1 + 4 * amount)


def _warp(maps: Tensor, tracks: Tensor) -> Tensor:
    height, width = maps.shape[2:]
    x, y = ((2 * torch.arange(side, device=maps.device) + 1) / side - 1 for side in (width, height))
    grid = torch.stack([tracks[:, 0] + x, tracks[:, 1] + y[:, None]], dim=-1).expand(len(maps), -1, -1, -1)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)


def compose(tracks: Tensor, step: Tensor) -> Tensor:
    """K tracks from the last frame, as tracks from this one, whose own track to the last is ``step``."""
    before = _warp(tracks, step[None])
    return torch.cat([before[:, :2] + step[:2], before[:, 2:] * step[2:]], dim=1)


def mix(
    members: Sequence[Tensor], tracks: Tensor, counts: Sequence[float], classes: int, trust_floor: float
) -> Tensor:
    """The mixture of members C×h×w, as ``Mixer.planes`` gives it. The first ``classes`` planes are logits.

    The first members have a track each. They are warped, and weigh count × (trust + floor).
    """
    past, stack = len(tracks), torch.stack(list(members))
    weights = upload(torch.tensor(counts), stack.device)[:, None, None]
    if past:
        stack[:past] = _warp(stack[:past], tracks)
        weights = weights * F.pad(tracks[:, 2] + trust_floor, (0, 0, 0, 0, 0, len(stack) - past), value=1)
    mixer = Mixer()
    mixer.add(stack[:, :classes], stack[:, classes:], weights)
    return mixer.planes()


def expand(
    logits: Tensor, temperature: float, safe: Sequence[int], size: Size, with_probabilities: bool = False
) -> Detail:
    """Interpolate logits C×h×w to ``size``, and take the softmax there. The result is on the CPU."""
    # Shifting a pixel's logits commutes with interpolation, so it is done on the small map.
    shifted = upsample(((logits - logits.amax(dim=0)) / temperature).clamp_min_(LEAST_LOGIT), size)
    unscaled = shifted.exp()
    norm, (top, labels) = unscaled.sum(dim=0), unscaled.max(dim=0)
    entropy = (norm.log() - shifted.mul_(unscaled).sum(dim=0) / norm).clamp_min_(0)
    share = sum((unscaled[index] for index in safe), torch.zeros_like(norm))
    # Together, so that a GPU is waited for once.
    planes = torch.stack([labels.float(), top / norm, entropy, share / norm]).cpu()
    probabilities = unscaled.div_(norm).cpu() if with_probabilities else None
    return Detail(planes[0].to(torch.uint8), planes[1], planes[2], planes[3], probabilities)
