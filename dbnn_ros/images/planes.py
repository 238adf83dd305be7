"""Two operations on full-size maps. On a CPU, OpenCV and NumPy do them faster than torch."""

from __future__ import annotations

import cv2
import numpy as np
import torch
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


def first_equal(maps: Tensor, top: Tensor) -> Tensor:
    """The arg-max over the first axis as uint8, given the maximum. Ties go to the lowest index."""
    if maps.device.type != "cpu":
        return maps.argmax(dim=0).to(torch.uint8)
    labels, searching, values = np.zeros(top.shape, np.uint8), np.ones(top.shape, bool), top.numpy()
    for plane in maps.numpy()[:-1]:
        searching &= plane != values
        labels += searching.view(np.uint8)
    return torch.from_numpy(labels)
