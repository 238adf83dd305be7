"""Gives any segmentation model one form of output."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dbnn_ros.errors import BundleError

_KEYS = ("logits", "out", "seg", "output", "pred")


class Logits(nn.Module):
    """Returns N×C×h×w logits. A binary model's single logit z becomes the pair (0, z)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> Tensor:
        return as_logits(self.model(image))


def as_logits(output: Any) -> Tensor:
    logits = _main_output(output)
    if logits.ndim != 4 or not logits.is_floating_point():
        raise BundleError(
            f"the model returns {logits.dtype} of shape {tuple(logits.shape)}; it must return "
            "floating-point logits of shape (batch, classes, height, width)"
        )
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


def _main_output(output: Any) -> Tensor:
    if isinstance(output, Tensor):
        return output
    if getattr(output, "logits", None) is not None:
        return _main_output(output.logits)
    if isinstance(output, Mapping):
        key = next((key for key in _KEYS if key in output), None)
        if key is None and len(output) != 1:
            raise BundleError(
                f"the model returns a dict with the keys {list(output)}; name its logits one of "
                f"{', '.join(_KEYS)}"
            )
        return _main_output(output[key or next(iter(output))])
    if isinstance(output, (tuple, list)) and output:
        return _main_output(output[0])
    raise BundleError(f"the model returns a {type(output).__name__}, which holds no logits")
