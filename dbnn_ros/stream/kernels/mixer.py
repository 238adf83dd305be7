"""Weighted mixtures of class probabilities, and their uncertainty."""

from __future__ import annotations

import torch
from torch import Tensor

LEAST_LOGIT = -60.0
"""Below the largest. It keeps exp clear of subnormal numbers, which are very slow on a CPU."""


class Mixer:
    """Running sums over members p_k with weights w_k, each a number or one for each pixel.

    The mixture is p = Σ w_k p_k / Σ w_k. Its epistemic part is the mutual information
    H(p) - Σ w_k H(p_k) / Σ w_k, and its support the effective sample size (Σ w_k)² / Σ w_k².
    """

    def __init__(self) -> None:
        self._sums: list[Tensor] = []

    def add(self, logits: Tensor, scores: Tensor, weights: Tensor | None = None) -> None:
        """Add K members: logits K×C×…, other maps K×S×…, and weights K or K×… (by default, ones)."""
        if weights is None:
            weights = logits.new_ones(len(logits))
        weights = weights.reshape(*weights.shape, *[1] * (logits.ndim - 1 - weights.ndim))
        # Softmax and entropy share one exponential: H = log Z - Σ e·z / Z.
        shifted = (logits - logits.amax(dim=1, keepdim=True)).clamp_min_(LEAST_LOGIT)
        unscaled = shifted.exp()
        norm = unscaled.sum(dim=1)
        entropies = norm.log() - shifted.mul_(unscaled).sum(dim=1) / norm
        terms = [
            weights.square().sum(dim=0),
            weights.sum(dim=0),
            unscaled.mul_((weights / norm)[:, None]).sum(dim=0),
            (entropies * weights).sum(dim=0),
            (scores * weights[:, None]).sum(dim=0),
        ]
        self._sums = [a + b for a, b in zip(self._sums, terms, strict=True)] if self._sums else terms

    def fade(self, factor: float) -> None:
        """Multiply the weight of every member so far."""
        if self._sums:
            squares, *others = self._sums
            self._sums = [squares * factor**2, *(total * factor for total in others)]

    def planes(self) -> Tensor:
        """The C log-probabilities, the mean of each of the S other maps, epistemic, and support."""
        squares, total, weighted, entropies, scores = self._sums
        probabilities = weighted / total
        logits = probabilities.clamp_min(1e-20).log_()
        information = (-probabilities.mul_(logits).sum(dim=0) - entropies / total).clamp_min_(0)
        support = (total**2 / squares).expand_as(information)
        return torch.cat([logits, scores / total, information[None], support[None]])
