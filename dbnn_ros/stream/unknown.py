"""Which pixels are too doubtful to label, and how doubtful a scene is as a whole."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from dbnn_ros.data.images.resize import resize_mask
from dbnn_ros.stream.policy import Policy

_SURE = 0.8
"""A pixel at least this confident is seldom wrong, however far apart the samples that agree on it are."""
_PATCH = 0.028
"""The least side of a patch, as a share of the picture's: 12 pixels at 480×360. Edges are thinner."""
_GUESSED = 0.9
"""Less support than this means that no pass has seen the pixel, which no rule forgives."""
_LEAST_FAMILIAR = 1e-3
"""Nats. Against a level of next to nothing, any scene would be unfamiliar."""
_ROUNDING = 1e-4


def doubtful_pixels(policy: Policy, confidence: Tensor, epistemic: Tensor, support: Tensor) -> Tensor:
    unsure = (confidence < policy.min_confidence) | (epistemic > policy.max_epistemic)
    return unsure | (support < policy.min_support - _ROUNDING)


def doubtful_patches(
    policy: Policy, confidence: Tensor, safe: Tensor, epistemic: Tensor, support: Tensor
) -> Tensor:
    """Spread counts only where it leaves the label in doubt, and what is thinner than a patch not at all.

    One pass alone may say that something is in the way. It takes more to say that the ground is safe.
    """
    doubtful = doubtful_pixels(
        policy, confidence, epistemic * (confidence < _SURE), support.where(safe, torch.inf)
    )
    return (_opened(doubtful.float()) > 0) | (support < min(_GUESSED, policy.min_support))


def barely_safe(policy: Policy, safe: Tensor) -> Tensor:
    """Where the probability of a safe class is enough for a label, but not for the user's budget."""
    return (safe > 0.5) & (safe < policy.min_safety)


def scene_uncertainty(epistemic: Tensor, body: np.ndarray | None = None) -> float:
    """The mean of the epistemic uncertainty that is broader than a patch, less the robot's ``body``.

    Errors in the flow gather on edges and grow with speed, while an unfamiliar scene has spread all over.
    """
    broad = _opened(epistemic)
    if body is None:
        return float(broad.mean())
    scene = torch.from_numpy(~resize_mask(body, (broad.shape[1], broad.shape[0])))
    return float((broad * scene).sum() / scene.sum().clamp_min(1))


def in_distribution_baseline(doubts: Sequence[float]) -> float:
    """What three in four familiar frames stay under. A mean would be dragged down by stills and stops."""
    return round(max(float(np.quantile(doubts, 0.75)), _LEAST_FAMILIAR), 5)


def _opened(values: Tensor) -> Tensor:
    """Morphological opening: each pixel gets the most that any whole patch around it has everywhere."""
    side = 2 * round((_PATCH * values.numel() ** 0.5 - 1) / 2) + 1
    if side < 3:
        return values
    kernel = np.ones((side, side), np.uint8)
    return torch.from_numpy(cv2.morphologyEx(values.contiguous().numpy(), cv2.MORPH_OPEN, kernel))
