"""The start-up check: what plain PyTorch gives for a street picture, which every faster path must match."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from dbnn_ros.backends.base import Backend, Workload
from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.images.resize import resize_picture
from dbnn_ros.images.street.scene import Street
from dbnn_ros.model.networks.graph import LOGITS, Maps
from dbnn_ros.util.errors import BundleError

_ROUNDING = 0.02
"""A gap this small passes under a wide tolerance, however plain the expected output is."""


@cache
def street_picture() -> np.ndarray:
    """A scene gives logits as far apart as real frames do, which a test pattern does not."""
    return Street().render(50)[0]


class Reference:
    def __init__(self, work: Workload, device: torch.device) -> None:
        self._sample = 0 if work.samples and not work.has_dropout else None
        self._cases: list[tuple[np.ndarray, Maps]] = []
        for spec in [work.input, *([work.input.shaped_like((3, 1))] if work.any_shape else [])]:
            frame = resize_picture(street_picture(), spec.size)
            try:
                plain = TorchBackend("torch", replace(work, samples=work.samples[:1]), device, tuned=False)
                self._cases.append((frame, plain.forward(plain.prepare(frame), self._sample)))
            except Exception as error:  # The user's model.
                cure = "; it takes one size only, so turn follow_shape off" if self._cases else ""
                raise BundleError(
                    f"the model cannot run at {spec.width}x{spec.height} on {device}: {error}{cure}"
                ) from error

    def check(self, backend: Backend, tolerance: float) -> None:
        """Raises ArithmeticError, or whatever the backend does.

        The probabilities must also be twice as near as those of an output that ignores the picture.
        """
        for frame, expected in self._cases:
            for name, found in backend.forward(backend.prepare(frame), self._sample).items():
                if name == LOGITS:
                    ours, theirs = found.softmax(dim=0), expected[name].softmax(dim=0)
                    constant = _variation(theirs.mean(dim=(1, 2), keepdim=True), theirs)
                    gap, limit = _variation(ours, theirs), min(tolerance, max(constant / 2, _ROUNDING))
                else:  # A scorer's map is the logit of a probability.
                    gap, limit = float((found.sigmoid() - expected[name].sigmoid()).abs().mean()), tolerance
                if not gap <= limit:
                    what = "probabilities" if name == LOGITS else f"values of {name}"
                    raise ArithmeticError(f"its {what} differ from plain PyTorch's by {gap:.3g}")


def _variation(first: torch.Tensor, second: torch.Tensor) -> float:
    """The mean total variation between two maps of probabilities."""
    return float((first - second).abs().sum(dim=0).mean() / 2)
