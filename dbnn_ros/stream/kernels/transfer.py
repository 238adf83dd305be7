"""Copies to a device without waiting for it."""

from __future__ import annotations

import torch
from torch import Tensor


def upload(values: Tensor, device: torch.device) -> Tensor:
    # Torch's pinned allocator reuses a block only after the copy from it has finished.
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)
