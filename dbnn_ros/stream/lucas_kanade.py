"""Optical flow and its trust in tensor operations of fixed shapes, for the step that a GPU records.

Pictures are 1×3×h×w grey levels, and flow is in units of half the picture. ``flow.py`` defines the trust.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.settings import Settings
from dbnn_ros.stream.flow import DARK_OFFSET, EXPOSURE_STEP, LEAST_TRUST
from dbnn_ros.stream.kernels.plain import pixel_centres, warp

_LEVELS, _ROUNDS, _WINDOW = 3, 2, 7
_DAMPING = 2.0
"""Grey levels squared, added to the structure tensor so that a plain area keeps the coarser level's flow."""


def _blur(values: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(values, side, 1, side // 2, count_include_pad=False)


def lucas_kanade(now: Tensor, last: Tensor, guess: Tensor) -> Tensor:
    """Pyramidal Lucas-Kanade flow from ``now`` back to ``last``, 1×2×h×w, refined from ``guess``."""
    greys, flow = torch.cat([now, last]).mean(1, keepdim=True), guess
    for level in reversed(range(_LEVELS)):
        height, width = now.size(2) >> level, now.size(3) >> level
        pair = F.adaptive_avg_pool2d(greys, (height, width))
        here, before = (pair - _blur(pair, 9)).split(1)  # Without the local mean, exposure does not matter.
        flow = F.interpolate(flow, (height, width), mode="bilinear")
        padded = F.pad(here, (1, 1, 1, 1), "replicate")
        across, down = (
            padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2],
            padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1],
        )
        slope = torch.cat([across, down], 1) / 2
        squares, cross = _blur(slope * slope, _WINDOW).flip(1) + _DAMPING, _blur(across * down / 4, _WINDOW)
        inverse = 2 / (squares[:, :1] * squares[:, 1:] - cross * cross)
        scale = torch.cat([inverse / width, inverse / height], 1)
        for _ in range(_ROUNDS):
            pull = _blur(slope * (here - warp(before, flow)), _WINDOW)
            flow = _blur(flow + scale * (squares * pull - cross * pull.flip(1)), 3)
    return flow


def trust_in(flow: Tensor, now: Tensor, last: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The trust, and whether each pixel's place lies inside the last picture. Both are 1×1×h×w."""
    greys = torch.cat([now, last]).mean(1, keepdim=True)
    contrast = F.max_pool2d(greys, 3, 1, 1) + F.max_pool2d(-greys, 3, 1, 1)
    before = warp(torch.cat([last, contrast[1:]], 1), flow)
    gains = ((now[0, 1, ::6, ::6] + DARK_OFFSET) / (before[0, 1, ::6, ::6] + DARK_OFFSET)).flatten()
    gain = gains.sort().values[len(gains) // 2].clamp(1 / EXPOSURE_STEP, EXPOSURE_STEP)
    residual = _blur(_blur(now - (gain * before[:, :3]).clamp_max(255), 3).abs().amax(1, keepdim=True), 3)
    scale = settings.trust_scale + settings.trust_contrast * torch.minimum(contrast[:1], before[:, 3:])
    inside = (flow + pixel_centres(now.size(2), now.size(3), now.device)).abs().amax(1, keepdim=True) <= 1.01
    trust = (-(residual / scale).square()).exp() * inside
    return trust * (trust >= LEAST_TRUST), inside
