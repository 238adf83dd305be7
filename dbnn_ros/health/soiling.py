"""Finds mud, tape or a finger on the lens in a single frame, with a small network of its own.

A segmentation network takes grey mud for asphalt. What gives a cover away is that it is far out of focus: it
is plain, as some floors are too, and its edge is soft, as theirs is not.
experiments/train_soiling.py makes the weights.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch
from torch import nn

from dbnn_ros.images.resize import resize_mask, resize_picture, size_of

SIZE = (192, 144)
_LAYERS = ((4, 12, 2, 1), (12, 24, 2, 1), (24, 32, 2, 1), (32, 32, 1, 2), (32, 32, 1, 4), (32, 32, 1, 2))
"""Each convolution's channels in and out, its stride and its dilation."""
_SURE, _LEAST_SURE = 3.0, 0.015
"""A plain patch is a cover if this share of the picture has such a logit within it."""


def soiling_network() -> nn.Sequential:
    """It gives two logits for each block of 8×8 pixels: that it is plain, and that it is covered."""
    layers: list[nn.Module] = []
    for before, after, stride, dilation in _LAYERS:
        layers += [nn.Conv2d(before, after, 3, stride, dilation, dilation), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(_LAYERS[-1][1], 2, 1))


def network_input(rgb: np.ndarray) -> np.ndarray:
    """H×W×4: the colours, and the finest detail, of which a grey level or two counts most."""
    small = resize_picture(rgb, SIZE).astype(np.float32)
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    return cv2.merge([small / 128 - 1, np.tanh((grey - cv2.blur(grey, (3, 3))) / 3)])


@torch.no_grad()
def soiling_logits(network: nn.Module, rgb: np.ndarray, body: np.ndarray | None = None) -> np.ndarray:
    """The robot's ``body`` is no cover."""
    logits = network(torch.from_numpy(network_input(rgb))[None].permute(0, 3, 1, 2))[0].numpy()
    return logits if body is None else logits * ~resize_mask(body, size_of(logits[0]))


def soiled_part(logits: np.ndarray, safe: Callable[[], np.ndarray]) -> np.ndarray | None:
    """A coarse mask of the covers, if any. ``safe`` gives where the segmentation sees a safe class.

    A glossy door can look out of focus too, so a patch counts only if its middle would else pass for ground.
    """
    is_plain, is_sure = (logits[0] > 0).view(np.uint8), (logits[0] > 0) & (logits[1] > _SURE)
    count, patches = cv2.connectedComponents(is_plain)
    are_covers = np.bincount(patches[is_sure], minlength=count) > _LEAST_SURE * is_sure.size
    if are_covers.any():
        middle = cv2.erode(is_plain, np.ones((3, 3), np.uint8)).view(bool)
        are_covers &= np.bincount(patches[middle & resize_mask(safe(), size_of(middle))], minlength=count) > 1
    return are_covers.take(np.asarray(patches, np.intp)) if are_covers.any() else None
