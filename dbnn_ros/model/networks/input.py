"""The one description of a network's input, and the one place that applies it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor

from dbnn_ros.images.resize import Size, resize_picture
from dbnn_ros.util.numbers import Finite, Positive, Side

_THREE = Meta(min_length=3, max_length=3)
_WIDEST = 5.0
"""A picture more oblong than this is squeezed to it."""
_SAME_SHAPE = 0.05
"""Shapes whose aspect ratios differ by less than this share count as one."""


@dataclass(frozen=True)
class InputSpec:
    """The network takes ``(rgb / 255 - mean) / std`` at this size, as N×3×H×W in RGB order."""

    width: Side = 480
    height: Side = 360
    mean: Annotated[tuple[Finite, ...], _THREE] = (0.485, 0.456, 0.406)
    std: Annotated[tuple[Positive, ...], _THREE] = (0.229, 0.224, 0.225)

    @property
    def size(self) -> Size:
        return self.width, self.height

    def at(self, size: Size) -> InputSpec:
        return replace(self, width=size[0], height=size[1])

    def shaped_like(self, view: Size) -> InputSpec:
        """About as many pixels, in the shape of ``view``. Sides stay multiples of what ours are, up to 32."""
        aspect = min(max(view[0] / view[1], 1 / _WIDEST), _WIDEST)
        if abs(math.log(aspect * self.height / self.width)) < _SAME_SHAPE:
            return self
        step = next(n for n in (32, 16, 14, 8, 4, 2, 1) if math.gcd(*self.size) % n == 0)
        height = max(round((self.width * self.height / aspect) ** 0.5 / step), 1) * step
        return self.at((max(self.width * self.height // height // step, 1) * step, height))

    @cached_property
    def _scale_and_shift(self) -> dict[torch.device, tuple[Tensor, Tensor]]:
        """Each 3×1×1. They are copied to a device once."""
        std = torch.tensor(self.std)[:, None, None]
        return {std.device: (1 / (255 * std), -torch.tensor(self.mean)[:, None, None] / std)}

    def normalise(self, pixels: Tensor) -> Tensor:
        """Bytes N×H×W×3 on any device, as the network takes them."""
        known = self._scale_and_shift
        if pixels.device not in known:
            scale, shift = next(iter(known.values()))
            known[pixels.device] = scale.to(pixels.device), shift.to(pixels.device)
        scale, shift = known[pixels.device]
        return pixels.permute(0, 3, 1, 2).contiguous().float().mul_(scale).add_(shift)

    @cached_property
    def _levels(self) -> np.ndarray:
        every_byte = torch.arange(256, dtype=torch.uint8)[None, None, :, None].expand(1, 1, 256, 3)
        return self.normalise(every_byte)[0, :, 0].numpy()

    def planes(self, rgb: np.ndarray) -> np.ndarray:
        """What ``normalise`` gives for one frame, by a table, which is faster on a CPU."""
        planes = np.empty((1, 3, *rgb.shape[:2]), np.float32)
        for channel, plane in enumerate(cv2.split(rgb)):
            cv2.LUT(plane, self._levels[channel], planes[0, channel])
        return planes

    def pixels(self, rgb: np.ndarray) -> np.ndarray:
        """The same as H×W×3."""
        return cv2.LUT(rgb, np.ascontiguousarray(self._levels.T[None]))

    def tensor(self, rgb: np.ndarray) -> Tensor:
        """A frame of any size as the network takes it."""
        return torch.from_numpy(self.planes(resize_picture(rgb, self.size)))

    def probe(self) -> Tensor:
        """A fixed input with structure at every scale, for checks that need no real frame."""
        generator = torch.Generator().manual_seed(0)
        noises = [torch.randn(1, 3, cells, cells, generator=generator) for cells in (4, 16, 64)]
        layers = [F.interpolate(noise, self.size[::-1], mode="bilinear") for noise in noises]
        return torch.stack(layers).sum(dim=0) / 2

    def probe_frame(self) -> np.ndarray:
        """The same pattern as a picture around mid grey."""
        levels = 128 + 50 * self.probe()[0].permute(1, 2, 0).numpy()
        return np.ascontiguousarray(levels.clip(0, 255), np.uint8)
