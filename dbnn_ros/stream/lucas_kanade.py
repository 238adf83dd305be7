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

_LEVELS, _ROUNDS, _WINDOW = 3, 3, 9
_DAMPING = 0.3
"""Grey levels squared, added to the structure tensor so that a plain area keeps the coarser level's flow."""
_REACH = 0.2
"""The largest pan between two frames that is searched for, as a share of the picture's side."""
_SHIFT_PENALTY = 0.01
"""Added to a shift's cost for each pixel, so that the least shift wins on a plain or a periodic picture."""


def _blur(values: Tensor, side: int) -> Tensor:
    return F.avg_pool2d(values, side, 1, side // 2, count_include_pad=False)


def _pan(pair: Tensor) -> Tensor:
    """The whole-pixel shift that best matches two grey pictures 2×1×h×w, as a flow 1×2×1×1.

    Its cost is Σ|a - b| / Σ(|a| + |b| + 1) over the overlap. Every shift within reach is tried.
    """
    here, before = pair - _blur(pair, _WINDOW)  # Without the local mean, exposure does not matter.
    height, width = here.shape[1:]
    down, across = round(_REACH * height), round(_REACH * width)
    padded = F.pad(torch.cat([before, torch.ones_like(before)]), (across, across, down, down))
    shifted, overlap = padded.unfold(1, height, 1).unfold(2, width, 1)
    difference = ((shifted - here).abs() * overlap).sum((2, 3))
    magnitude = ((shifted.abs() + here.abs() + 1) * overlap).sum((2, 3))
    rows, columns = (torch.arange(-side, side + 1.0, device=here.device) for side in (down, across))
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    best = (difference / magnitude + _SHIFT_PENALTY * torch.hypot(x, y)).argmin()
    shifts = torch.stack([x * (2 / width), y * (2 / height)]).flatten(1)
    return shifts.index_select(1, best[None]).view(1, 2, 1, 1)


def _refined(flow: Tensor, pair: Tensor) -> Tensor:
    """Lucas-Kanade's iterations on one level, with gradient g, residual r and damping d.

    The next flow solves (cov(g, g) + d) u' = cov(g, r + gᵀu) + d u. The covariances are over a window, so a
    change of brightness does not matter, and they leave out pixels that the last picture did not show. Each
    pixel was warped by its own flow u, and without the term gᵀu the neighbours' errors would build up.
    """
    (here, before), (height, width) = pair.split(1), pair.shape[2:]
    padded = F.pad(here, (1, 1, 1, 1), "replicate")
    across = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) * (width / 4)
    down = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) * (height / 4)
    gradient, damping = torch.cat([across, down], 1), _DAMPING * width * height / 4
    inside = _lands_inside(flow).float()
    weighted = gradient * inside
    mean = _blur(weighted, _WINDOW) / (_blur(inside, _WINDOW) + 1e-3)

    def covariance(values: Tensor) -> Tensor:
        return _blur(weighted * values, _WINDOW) - mean * _blur(inside * values, _WINDOW)

    squares, cross = covariance(gradient).flip(1) + damping, covariance(down)[:, :1]
    determinant = (squares[:, :1] * squares[:, 1:] - cross * cross).clamp_min(damping**2)
    for _ in range(_ROUNDS):
        right = (
            covariance(here - warp(before, flow) + (gradient * flow).sum(1, keepdim=True)) + damping * flow
        )
        flow = _blur((squares * right - cross * right.flip(1)) / determinant, 5)
    return flow


def _lands_inside(flow: Tensor) -> Tensor:
    places = flow + pixel_centres(flow.size(2), flow.size(3), flow.device)
    return places.abs().amax(1, keepdim=True) <= 1.01


def lucas_kanade(now: Tensor, last: Tensor, guess: Tensor) -> Tensor:
    """Pyramidal Lucas-Kanade flow from ``now`` back to ``last``, 1×2×h×w, refined from ``guess``.

    It converges only from about a pixel of the coarsest level away, and a robot can start or stop a turn
    within a frame. So the mean of the guess is replaced by a pan that is searched for.
    """
    greys, flow = torch.cat([now, last]).mean(1, keepdim=True), guess
    for level in reversed(range(_LEVELS)):
        size = now.size(2) >> level, now.size(3) >> level
        pair, flow = F.adaptive_avg_pool2d(greys, size), F.interpolate(flow, size, mode="bilinear")
        if level == _LEVELS - 1:
            flow = flow - flow.mean((2, 3), keepdim=True) + _pan(pair)
        flow = _refined(flow, pair)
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
    inside = _lands_inside(flow)
    trust = (-(residual / scale).square()).exp() * inside
    return trust * (trust >= LEAST_TRUST), inside
