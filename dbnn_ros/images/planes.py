"""Interpolation of maps. On a CPU, OpenCV does it faster than torch."""

from __future__ import annotations

import cv2
import torch.nn.functional as F
from torch import Tensor


def upsample(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Bilinear, from C×h×w to a new tensor of (width, height)."""
    if maps.device.type != "cpu":
        return F.interpolate(maps[None], size[::-1], mode="bilinear")[0]
    result = maps.new_empty(len(maps), size[1], size[0])
    for plane, target in zip(maps.contiguous().numpy(), result.numpy(), strict=True):
        cv2.resize(plane, size, target, interpolation=cv2.INTER_LINEAR)
    return result
