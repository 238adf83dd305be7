"""Gives any segmentation model one form of input and output."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dbnn_ros.util.errors import BundleError

USUAL_KEYS = ("logits", "out", "seg", "output", "pred")
CHANNELS = ("rgb", "bgr", "grey")
_LEAST_PROBABILITY = 1e-7
"""About the gap between 1 and the float32 below it."""


@dataclass(frozen=True)
class Wiring:
    """How a model's own tensors differ from N×3×H×W in RGB, and from logits N×C×h×w.

    ``output`` names one of several. ``undo`` is the softmax or sigmoid that the model ends in.
    """

    channels: str = "rgb"
    input_last: bool = False
    output: str | None = None
    output_last: bool = False
    undo: str | None = None

    def feed(self, image: Tensor) -> Tensor:
        if self.channels == "bgr":
            image = image.flip(1)
        elif self.channels == "grey":
            red, green, blue = image.split(1, dim=1)
            image = 0.299 * red + 0.587 * green + 0.114 * blue  # Luma, by ITU-R BT.601.
        return image.permute(0, 2, 3, 1).contiguous() if self.input_last else image

    def pick(self, output: Any) -> Tensor:
        return _main_output(output) if self.output is None else outputs_of(output)[self.output]

    def scores(self, output: Any) -> Tensor:
        """The model's own numbers, as N×C×h×w."""
        scores = self.pick(output)
        if scores.ndim == 4 and scores.is_floating_point():
            return scores.permute(0, 3, 1, 2) if self.output_last else scores
        if scores.ndim == 3 and scores.is_floating_point() and self.output_last:
            return scores[:, None]
        hint = "" if scores.is_floating_point() else ". If it ends in an arg-max, leave that out"
        raise BundleError(
            f"the model returns {scores.dtype} of shape {tuple(scores.shape)}; it must return "
            f"floating-point logits of shape (batch, classes, height, width){hint}"
        )

    def run(self, model: nn.Module, image: Tensor) -> Tensor:
        """A binary model's single logit z becomes the pair (0, z)."""
        logits = self.scores(model(self.feed(image)))
        if self.undo and logits.dtype != torch.float32:  # In half precision, the floors below are 0.
            logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if self.undo == "softmax":
            logits = logits.clamp_min(_LEAST_PROBABILITY**2).log()
        elif self.undo == "sigmoid":
            yes, no = logits.clamp_min(_LEAST_PROBABILITY), (1 - logits).clamp_min(_LEAST_PROBABILITY)
            logits = yes.log() - no.log()
        return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


class Logits(nn.Module):
    """Takes a normalised RGB picture, and returns N×C×h×w logits."""

    def __init__(self, model: nn.Module, wiring: Wiring | None = None) -> None:
        super().__init__()
        self.model, self.wiring = model, wiring or Wiring()

    def forward(self, image: Tensor) -> Tensor:
        return self.wiring.run(self.model, image)


def outputs_of(output: Any, prefix: str = "") -> dict[str, Tensor]:
    """Every tensor that a model returns, by its key or position. Nested ones have names such as ``aux.0``."""
    if isinstance(output, Tensor):
        return {prefix[:-1] or "0": output}
    if hasattr(output, "_asdict"):
        output = output._asdict()
    elif isinstance(output, (tuple, list)):
        output = dict(enumerate(output))
    parts = output.items() if isinstance(output, Mapping) else ()
    return {name: found for key, part in parts for name, found in outputs_of(part, f"{prefix}{key}.").items()}


def _main_output(output: Any) -> Tensor:
    if isinstance(output, Tensor):
        return output
    if getattr(output, "logits", None) is not None:
        return _main_output(output.logits)
    if isinstance(output, Mapping):
        key = next((key for key in USUAL_KEYS if key in output), None)
        if key is None and len(output) != 1:
            raise BundleError(
                f"the model has the outputs {', '.join(outputs_of(output))}; choose one with --output"
            )
        return _main_output(output[key or next(iter(output))])
    if isinstance(output, (tuple, list)) and output:
        return _main_output(output[0])
    raise BundleError(f"the model returns a {type(output).__name__}, which holds no logits")
