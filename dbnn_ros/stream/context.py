"""One frame as a method sees it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.backends.base import Backend
from dbnn_ros.images.resize import resize_picture
from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.stream.flow import working_picture

_THUMBNAIL = (30, 22)
"""A sixteenth of the default input's sides: enough to tell whether the scene has moved on."""


@dataclass
class FrameContext:
    """``rgb`` has the network's size. ``behind`` says that frames went by unused since the last step.

    ``body``, of any size, is true where the picture shows the robot itself.
    """

    rgb: np.ndarray
    backend: Backend
    behind: bool = False
    body: np.ndarray | None = None
    variance_offset: float = 0.0
    passes: int = 0

    def forward(self, sample: int | None) -> Maps:
        """Run one pass, as ``Backend.forward`` does."""
        self.passes += 1
        return self.backend.forward(self._prepared, sample)

    @cached_property
    def _prepared(self) -> Any:
        return self.backend.prepare(self.rgb)

    @cached_property
    def small(self) -> np.ndarray:
        return working_picture(self.rgb)

    @cached_property
    def thumbnail(self) -> Tensor:
        """What OCH_Z compares, scaled so that its distances are about those between whole frames."""
        small = resize_picture(self.rgb, _THUMBNAIL)
        scale = np.float32((self.rgb.size / small.size) ** 0.5 / 255)
        return torch.from_numpy(small * scale)
