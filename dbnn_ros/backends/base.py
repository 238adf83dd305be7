"""What every backend offers."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor


class Backend(Protocol):
    name: str
    device: torch.device

    def prepare(self, rgb: np.ndarray) -> Any:
        """Turn a uint8 frame of the network's size into an input, once for all its passes."""

    def forward(self, prepared: Any, sample: int | None) -> Tensor:
        """Float32 logits C×h×w on ``device``, under a sample or (None) the trained weights."""


def normalisation(mean: tuple[float, ...], std: tuple[float, ...]) -> tuple[Tensor, Tensor]:
    """The scale and shift, each 3×1×1, that take bytes to the network's input."""
    deviation = torch.tensor(std)[:, None, None]
    return 1 / (255 * deviation), -torch.tensor(mean)[:, None, None] / deviation
