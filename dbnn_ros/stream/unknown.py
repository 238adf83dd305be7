"""Which pixels are too uncertain to label, and how uncertain a scene is as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.images.resize import resize_mask
from dbnn_ros.settings import Settings
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.kernels.plain import Detail
from dbnn_ros.stream.mixture import Mixture

_SURE = 0.8
"""A pixel at least this confident is seldom wrong, however far apart the samples that agree on it are."""
_PATCH = 0.028
"""The least side of a patch, as a share of the picture's: 12 pixels at 480×360. Edges are thinner."""
GUESSED = 0.9
"""Less support than this means that no pass has seen the pixel, so it is unknown under every rule."""
_LEAST_FAMILIAR = 1e-3
"""Nats. Against a baseline of next to nothing, any scene would be unfamiliar."""
_ROUNDING = 1e-4


def doubtful_pixels(policy: Policy, confidence: Tensor, epistemic: Tensor, support: Tensor) -> Tensor:
    """The pixels past those limits that the policy applies pixel by pixel."""
    past = {
        "min_confidence": confidence < policy.min_confidence,
        "max_epistemic": epistemic > policy.max_epistemic,
        "min_support": _lacks_support(policy, support),
    }
    return reduce(torch.logical_or, (past[name] for name in policy.by_pixel))


def doubtful_patches(policy: Policy, detail: Detail, mixture: Mixture) -> Tensor:
    """The patches that are likely wrong. What is thinner than a patch does not count.

    Spread counts only where it leaves the label in doubt. A lack of history counts only on ground that the
    passes at hand call safe, but not surely: it mostly means that the flow failed, which is no danger.
    """
    unsure = detail.confidence < _SURE
    doubtful = (detail.confidence < policy.min_confidence) | (
        unsure & (mixture.epistemic > policy.max_epistemic)
    )
    doubtful |= _lacks_support(policy, mixture.support) & (detail.safe > 0.5) & (detail.safe < _SURE)
    doubtful &= detail.safe < _SURE  # Which of two safe classes it is does not matter.
    return (_opened(doubtful.float()) > 0) | (mixture.support < min(GUESSED, policy.min_support))


def _lacks_support(policy: Policy, support: Tensor) -> Tensor:
    """By default, no more is asked for than the method has reached, as with ``du`` on a still."""
    if not 1 < policy.min_support <= Settings.min_support:
        return support < policy.min_support - _ROUNDING
    return support < support.amax().clamp(1, policy.min_support) - _ROUNDING


def barely_safe(policy: Policy, safe: Tensor) -> Tensor:
    """Where the probability of a safe class is enough for a label, but not for the user's budget."""
    return (safe > 0.5) & (safe < policy.min_safety)


def scene_uncertainty(epistemic: Tensor, body: np.ndarray | None = None) -> float:
    """The mean of the epistemic uncertainty that is broader than a patch, less the robot's ``body``.

    Any scene has spread on the edges between classes, while an unfamiliar one has it all over.
    """
    broad = _opened(epistemic)
    if body is None:
        return float(broad.mean())
    scene = torch.from_numpy(~resize_mask(body, (broad.shape[1], broad.shape[0])))
    return float((broad * scene).sum() / scene.sum().clamp_min(1))


def in_distribution_baseline(uncertainties: Sequence[float]) -> float:
    """The upper quartile over in-distribution frames. Stills and stops would drag a mean down."""
    return round(max(float(np.quantile(uncertainties, 0.75)), _LEAST_FAMILIAR), 5)


def _opened(values: Tensor) -> Tensor:
    """Morphological opening: each pixel gets the most that any whole patch around it has everywhere."""
    side = 2 * round((_PATCH * values.numel() ** 0.5 - 1) / 2) + 1
    if side < 3:
        return values
    if values.device.type != "cpu":
        eroded = -F.max_pool2d(-values[None], side, 1, side // 2)
        return F.max_pool2d(eroded, side, 1, side // 2)[0]
    kernel = np.ones((side, side), np.uint8)
    return torch.from_numpy(cv2.morphologyEx(values.contiguous().numpy(), cv2.MORPH_OPEN, kernel))
