"""What a bundle was taught, source by source, in information form.

With features x and targets y, a source teaches Λ = Σ x xᵀ and η = Σ y xᵀ. Both add over sources.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dbnn_ros.io.manifest import Taught
from dbnn_ros.io.store import Bundle
from dbnn_ros.util.errors import BundleError

INFORMATION = "information"
"""The role of the bundle's file."""


@dataclass(frozen=True)
class Information:
    """``triangle`` is the upper one of Λ. ``vectors`` is η: a row for each class, and a last for novelty."""

    taught: Taught
    triangle: Tensor
    vectors: Tensor

    @property
    def matrix(self) -> Tensor:
        return symmetric(self.triangle)


def triangle_of(matrix: Tensor) -> Tensor:
    return matrix[torch.ones_like(matrix, dtype=torch.bool).triu()].float()


def symmetric(triangle: Tensor) -> Tensor:
    """In float64."""
    side = int((2 * len(triangle)) ** 0.5)
    upper = torch.zeros(side, side, dtype=torch.float64)
    upper[torch.ones_like(upper, dtype=torch.bool).triu()] = triangle.double()
    return upper + upper.triu(1).T


def read_information(bundle: Bundle) -> list[Information]:
    tensors = bundle.read(INFORMATION)
    try:
        return [
            Information(taught, tensors[f"{taught.id}/triangle"], tensors[f"{taught.id}/vectors"])
            for taught in bundle.manifest.taught
        ]
    except KeyError as error:
        raise BundleError(f"the information of {bundle.path} lacks {error}") from error


def pack_information(sources: Sequence[Information]) -> dict[str, Tensor]:
    return {
        f"{source.taught.id}/{part}": getattr(source, part)
        for source in sources
        for part in ("triangle", "vectors")
    }
