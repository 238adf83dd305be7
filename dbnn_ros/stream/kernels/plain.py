"""Each operation in plain PyTorch. This is their definition, and it runs on any device.

A *flow* is 3×h×w: for each pixel, the way back to an earlier frame as x and y, in units of half the
picture, and how far that way is trusted.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.images.planes import upsample
from dbnn_ros.images.resize import Size
from dbnn_ros.stream.kernels.mixer import LEAST_LOGIT, Mixer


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


def pixel_centres(height: int, width: int, device: torch.device) -> Tensor:
    """1×2×h×w, from -1 to 1 across the picture."""
    x, y = (torch.linspace(1 / side - 1, 1 - 1 / side, side, device=device) for side in (width, height))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))[None]


def warp(maps: Tensor, flows: Tensor) -> Tensor:
    """Maps K×C×h×w, read where one flow, or a flow for each, leads."""
    places = flows[:, :2] + pixel_centres(maps.size(2), maps.size(3), maps.device)
    grid = places.permute(0, 2, 3, 1).expand(len(maps), -1, -1, -1)
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)


def compose(flows: Tensor, step: Tensor) -> Tensor:
    """K flows from the last frame, as flows from this one, whose own flow to the last is ``step``."""
    before = warp(flows, step[None])
    return torch.cat([before[:, :2] + step[:2], before[:, 2:] * step[2:]], dim=1)


def mix(members: Sequence[Tensor], flows: Tensor, counts: Tensor, classes: int, trust_floor: float) -> Tensor:
    """The mixture of members C×h×w, as ``Mixer.planes`` gives it. The first ``classes`` planes are logits.

    The first members have a flow each. They are warped, and weigh count × (trust + floor).
    """
    past, stack, weights = len(flows), torch.stack(list(members)), counts[:, None, None]
    if past:
        stack[:past] = warp(stack[:past], flows)
        weights = weights * F.pad(flows[:, 2] + trust_floor, (0, 0, 0, 0, 0, len(stack) - past), value=1)
    mixer = Mixer()
    mixer.add(stack[:, :classes], stack[:, classes:], weights)
    return mixer.planes()


def expand(
    logits: Tensor, temperature: float, safe: Sequence[int], size: Size, with_probabilities: bool = False
) -> Detail:
    """Interpolate logits C×h×w to ``size``, and take the softmax there."""
    # Shifting a pixel's logits commutes with interpolation, so it is done on the small map.
    shifted = upsample(((logits - logits.amax(dim=0)) / temperature).clamp_min_(LEAST_LOGIT), size)
    unscaled = shifted.exp()
    norm, (top, labels) = unscaled.sum(dim=0), unscaled.max(dim=0)
    entropy = (norm.log() - shifted.mul_(unscaled).sum(dim=0) / norm).clamp_min_(0)
    share = sum((unscaled[index] for index in safe), torch.zeros_like(norm))
    probabilities = unscaled / norm if with_probabilities else None
    return Detail(labels.to(torch.uint8), top / norm, entropy, share / norm, probabilities)
