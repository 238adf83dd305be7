"""The start-up check: what plain PyTorch gives for a fixed picture, which every faster path must match."""

from __future__ import annotations

from dataclasses import replace

import torch

from dbnn_ros.model.backends.base import Backend, Workload
from dbnn_ros.model.backends.torch_backend import TorchBackend
from dbnn_ros.model.networks.graph import LOGITS, Maps
from dbnn_ros.util.errors import BundleError


class Reference:
    """It has a whole pass, and where passes are split, one that puts a second sample on the first's trunk.

    A backend may answer the latter with a whole pass of the second sample.
    """

    def __init__(self, work: Workload, device: torch.device) -> None:
        first = 0 if work.samples and not work.has_dropout else None
        self._passes = [(0, 0), (1, 0)] if work.late else [(first, None)]
        self._specs = [work.input, *([work.input.shaped_like((3, 1))] if work.any_shape else [])]
        self._expected: list[list[list[Maps]]] = []
        for spec in self._specs:
            try:
                plain = TorchBackend("torch", replace(work, samples=work.samples[:2]), device, tuned=False)
                prepared = plain.prepare(spec.probe_frame())
                self._expected.append(
                    [
                        [
                            plain.forward(prepared, sample, t)
                            for t in ([None] if trunk == sample else {trunk, None})
                        ]
                        for sample, trunk in self._passes
                    ]
                )
            except Exception as error:  # The user's model.
                cure = "; it takes one size only, so turn follow_shape off" if self._expected else ""
                raise BundleError(
                    f"the model cannot run at {spec.width}x{spec.height} on {device}: {error}{cure}"
                ) from error

    def check(self, backend: Backend, tolerance: float) -> None:
        """Raises ArithmeticError, or whatever the backend does."""
        for spec, expected in zip(self._specs, self._expected, strict=True):
            prepared = backend.prepare(spec.probe_frame())
            for (sample, trunk), answers in zip(self._passes, expected, strict=True):
                found = backend.forward(prepared, sample, trunk)
                for name in found:
                    gap = min(_gap(name, found, answer) for answer in answers)
                    if not gap <= tolerance:
                        what = "probabilities" if name == LOGITS else f"values of {name}"
                        raise ArithmeticError(f"its {what} differ from plain PyTorch's by {gap:.3g}")


def _gap(name: str, found: Maps, expected: Maps) -> float:
    """Mean total variation. A scorer's map is the logit of a probability."""
    if name == LOGITS:
        return float((found[name].softmax(dim=0) - expected[name].softmax(dim=0)).abs().sum(dim=0).mean() / 2)
    return float((found[name].sigmoid() - expected[name].sigmoid()).abs().mean())
