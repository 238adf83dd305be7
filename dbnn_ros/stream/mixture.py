"""Weighted mixtures of class probabilities, and their uncertainty."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.networks.graph import LOGITS, Maps

_LEAST_LOGIT = -60
"""Below the largest. It keeps exp clear of subnormal numbers, which are very slow on a CPU."""


@dataclass(frozen=True)
class Mixture:
    """``logits`` is C×…; ``epistemic`` (nats) and ``support`` (samples) drop the class axis.

    ``scores`` holds the members' weighted mean of each map beside the logits, with no channel axis.
    """

    logits: Tensor
    epistemic: Tensor
    support: Tensor
    scores: Maps = field(default_factory=dict)

    @classmethod
    def single(cls, maps: Maps) -> Mixture:
        logits = maps[LOGITS]
        scores = {name: values[0] for name, values in maps.items() if name != LOGITS}
        return cls(logits, torch.zeros_like(logits[0]), torch.ones_like(logits[0]), scores)

    def is_one_of(self, classes: Sequence[int]) -> np.ndarray:
        """Where the most likely class is among these."""
        return np.isin(self.logits.max(dim=0).indices.cpu().numpy(), classes)

    def is_finite(self) -> bool:
        parts = (self.logits, self.epistemic, *self.scores.values())
        return bool(torch.stack([part.sum() for part in parts]).sum().isfinite())


def stacked(members: Sequence[Maps]) -> Maps:
    """Several passes' maps, with a first axis that counts them."""
    return {name: torch.stack([maps[name] for maps in members]) for name in members[0]}


class Mixer:
    """Running sums over members p_k with weights w_k, each a number or one for each pixel.

    The mixture is p = Σ w_k p_k / Σ w_k. Its epistemic part is the mutual information
    H(p) - Σ w_k H(p_k) / Σ w_k, and its support the effective sample size (Σ w_k)² / Σ w_k².
    """

    def __init__(self) -> None:
        self._sums: list[Tensor] = []
        self._scored: list[str] = []

    def add(self, members: Maps, weights: Tensor | None = None) -> None:
        """Add K members: maps K×C×…, and weights K or K×… (by default, ones)."""
        logits, self._scored = members[LOGITS], [name for name in members if name != LOGITS]
        if weights is None:
            weights = logits.new_ones(len(logits))
        weights = weights.reshape(*weights.shape, *[1] * (logits.ndim - 1 - weights.ndim))
        # Softmax and entropy share one exponential: H = log Z - Σ e·z / Z.
        shifted = (logits - logits.amax(dim=1, keepdim=True)).clamp_min_(_LEAST_LOGIT)
        unscaled = shifted.exp()
        norm = unscaled.sum(dim=1)
        entropies = norm.log() - shifted.mul_(unscaled).sum(dim=1) / norm
        terms = [
            weights.square().sum(dim=0),
            weights.sum(dim=0),
            unscaled.mul_((weights / norm)[:, None]).sum(dim=0),
            (entropies * weights).sum(dim=0),
            *((members[name][:, 0] * weights).sum(dim=0) for name in self._scored),
        ]
        self._sums = [a + b for a, b in zip(self._sums, terms, strict=True)] if self._sums else terms

    def fade(self, factor: float) -> None:
        """Multiply the weight of every member so far."""
        if self._sums:
            squares, *others = self._sums
            self._sums = [squares * factor**2, *(total * factor for total in others)]

    def result(self) -> Mixture:
        squares, total, weighted, entropies, *scores = self._sums
        probabilities = weighted / total
        logits = probabilities.clamp_min(1e-20).log_()
        information = -probabilities.mul_(logits).sum(dim=0) - entropies / total
        support = (total**2 / squares).expand_as(information)
        means = {name: score / total for name, score in zip(self._scored, scores, strict=True)}
        return Mixture(logits, information.clamp_min_(0), support, means)
