"""Weighted mixtures of class probabilities, and their uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Forward = Callable[[int | None], Tensor]
"""Logits, classes first, of the current input under a weight sample (None: the trained weights)."""


@dataclass(frozen=True)
class Mixture:
    """``logits`` is C×…; ``epistemic`` (nats) and ``support`` (samples) drop the class axis."""

    logits: Tensor
    epistemic: Tensor
    support: Tensor

    @classmethod
    def single(cls, logits: Tensor) -> Mixture:
        return cls(logits, torch.zeros_like(logits[0]), torch.ones_like(logits[0]))


class Mixer:
    """Running sums over members p_k with weights w_k, each a number or one for each pixel.

    The mixture is p = Σ w_k p_k / Σ w_k. Its epistemic part is the mutual information
    H(p) - Σ w_k H(p_k) / Σ w_k, and its support the effective sample size (Σ w_k)² / Σ w_k².
    """

    def __init__(self) -> None:
        self._sums: list[Tensor] = []

    def add(self, logits: Tensor, weights: Tensor | None = None) -> None:
        """Add K members: logits K×C×…, and weights K or K×… (by default, ones)."""
        if weights is None:
            weights = logits.new_ones(len(logits))
        weights = weights.reshape(*weights.shape, *[1] * (logits.ndim - 1 - weights.ndim))
        # Softmax and entropy share one exponential: H = log Z - Σ e·z / Z.
        shifted = (logits - logits.amax(dim=1, keepdim=True)).clamp_min_(-60)
        unscaled = shifted.exp()
        norm = unscaled.sum(dim=1)
        entropies = norm.log() - shifted.mul_(unscaled).sum(dim=1) / norm
        terms = [
            unscaled.mul_((weights / norm)[:, None]).sum(dim=0),
            (entropies * weights).sum(dim=0),
            weights.sum(dim=0),
            weights.square().sum(dim=0),
        ]
        self._sums = [a + b for a, b in zip(self._sums, terms, strict=True)] if self._sums else terms

    def fade(self, factor: float) -> None:
        """Multiply the weight of every member so far."""
        factors = (factor, factor, factor, factor**2)
        self._sums = [total * by for total, by in zip(self._sums, factors, strict=False)]

    def result(self) -> Mixture:
        weighted, entropies, total, squares = self._sums
        probabilities = weighted / total
        logits = probabilities.clamp_min(1e-20).log_()
        information = -probabilities.mul_(logits).sum(dim=0) - entropies / total
        return Mixture(logits, information.clamp_min_(0), (total**2 / squares).expand_as(information))
