"""Exact draws from N(0, Ω⁻¹), Ω = N·F_inf + τI, without forming a matrix of Ω's size.

With R = 1/(N·D̃ + τ), S = √(NΛ_L) and M = I + S Vᵀ R V S, Woodbury's identity gives
Ω⁻¹ = R - R V S M⁻¹ S Vᵀ R. All of it is float64: float32 fails once N·Λ/τ nears 1e8.
"""

from __future__ import annotations

import torch
from torch import Tensor

from dbnn_ros.posterior.sparse import InformationForm

_CHUNK = 2048


def gram(left: Tensor, right: Tensor, weights: Tensor) -> Tensor:
    """Vᵀ diag(weights) V for V = left ⊗ right, as g×r×c×r×c.

    Entry (p, q, p', q') is Σ_ij left_ip left_ip' weights_ij right_jq right_jq', so products of
    column pairs suffice, and by symmetry only those with p ≤ p' and q ≤ q'.
    """
    (m, r), (n, c) = left.shape[1:], right.shape[1:]
    if r > c:
        return gram(right, left, weights.mT).permute(0, 2, 1, 4, 3)
    (p, p2), (q, q2) = torch.triu_indices(r, r), torch.triu_indices(c, c)
    left_pairs = (left[:, :, p] * left[:, :, p2]).mT
    left_first = len(p) * n * (m + len(q)) < len(q) * m * (n + len(p))
    reduced = left_pairs @ weights if left_first else weights
    columns = right.mT.contiguous()
    parts = [
        reduced @ (columns[:, first] * columns[:, second]).mT
        for first, second in zip(q.split(_CHUNK), q2.split(_CHUNK), strict=True)
    ]
    packed = torch.cat(parts, dim=2) if left_first else left_pairs @ torch.cat(parts, dim=2)
    return packed[:, _pair_numbers(r)[:, None, :, None], _pair_numbers(c)[None, :, None, :]]


def _pair_numbers(size: int) -> Tensor:
    first, second = torch.triu_indices(size, size)
    numbers = torch.empty(size, size, dtype=torch.long)
    numbers[first, second] = numbers[second, first] = torch.arange(len(first))
    return numbers


class InfSampler:
    """The sampler of one layer."""

    def __init__(self, form: InformationForm, n: float, tau: float) -> None:
        self._left, self._right = form.out_basis.double(), form.in_basis.double()
        self._variance = 1 / (n * form.correction.double() + tau)
        self._root = self._variance.sqrt()
        self._scale = (n * form.eigenvalues.double()).sqrt()
        scale = self._scale.flatten(1)
        rank = scale.shape[1]
        inner = gram(self._left, self._right, self._variance).reshape(-1, rank, rank)
        inner = scale[:, :, None] * inner * scale[:, None, :] + torch.eye(rank)
        self._cholesky = torch.linalg.cholesky(inner)

    def transform(self, noise: Tensor, low_rank_noise: Tensor) -> Tensor:
        """Standard normals, g×m×n and g×r×c, to a deviation from the mean with covariance Ω⁻¹."""
        prior = self._root * noise
        projected = self._scale * (self._left.mT @ prior @ self._right) + low_rank_noise
        solved = torch.cholesky_solve(projected.flatten(1)[..., None], self._cholesky)
        shrunk = self._scale * solved.view_as(self._scale)
        return prior - self._variance * (self._left @ shrunk @ self._right.mT)

    def draw(self, generator: torch.Generator) -> Tensor:
        return self.transform(
            torch.randn(self._variance.shape, generator=generator),
            torch.randn(self._scale.shape, generator=generator),
        )
