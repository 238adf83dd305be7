"""The linear head: its features, the information of a frame, and its posterior.

A pixel's features are the frozen backbone's tokens, interpolated; the frozen decoder's last map, which has
the edges; and a 1. Each class's score is fitted to 0 or 1 by least squares, so all classes share one Λ.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.model.networks.dinov2 import TOKEN_FEATURES
from dbnn_ros.posterior.sources import Inf
from dbnn_ros.posterior.sparse import InformationForm

SCALE = 7.0
"""The logit of a score of 1."""
_TOKEN_PRIOR, _FINE_PRIOR = 250.0, 50.0
"""Precisions of the weights, where the pixels of one token count as one sample."""
_NOISE = 1.0
"""The standard deviation of a sample's logits, which sets the posterior's width."""
_RANK, _BUDGET = 384, 2304
"""Eigenvectors in the sparse form, at most: for one class, and for all together."""


@dataclass(frozen=True)
class Features:
    """Of one frame. ``tokens`` and ``fine`` are maps with their channels first; the latter ends in a 1."""

    tokens: Tensor
    fine: Tensor

    def _interpolation(self) -> list[Tensor]:
        """For rows and for columns, pixels × tokens."""
        return [
            F.interpolate(torch.eye(coarse, device=self.fine.device)[None], fine, mode="linear")[0].T
            for coarse, fine in zip(self.tokens.shape[1:], self.fine.shape[1:], strict=True)
        ]

    def at(self, rows: Tensor, columns: Tensor) -> Tensor:
        """The features of these pixels, one to a row."""
        down, across = self._interpolation()
        shares = (down[rows, :, None] * across[columns, None]).flatten(1)
        return torch.cat([shares @ self.tokens.flatten(1).T, self.fine[:, rows, columns].T], dim=1)

    def information(self, weights: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Λ and η for maps of weights and targets. Tokens are never interpolated: the rest is pooled."""
        (down, across), tokens = self._interpolation(), self.tokens
        weights = weights * (tokens[0].numel() / weights.numel())
        maps = torch.cat([self.fine, targets]) * weights
        with_tokens = (down.T @ maps @ across).flatten(1) @ tokens.flatten(1).T
        products = torch.cat([with_tokens, maps.flatten(1) @ self.fine.flatten(1).T], dim=1)
        # A pixel joins only tokens that are neighbours.
        overlapping = torch.zeros_like(tokens)
        for dy, dx in product((-1, 0, 1), repeat=2):
            overlap = (down * down.roll(dy, 1)).T @ weights @ (across * across.roll(dx, 1))
            overlapping += overlap * tokens.roll((dy, dx), (1, 2))
        count = len(self.fine)
        upper = torch.cat([tokens.flatten(1) @ overlapping.flatten(1).T, with_tokens[:count].T], dim=1)
        return torch.cat([upper, products[:count]]).cpu().double(), products[count:].cpu().double()


def precision(matrix: Tensor) -> Tensor:
    """Λ with the prior. That of the bias is next to none."""
    prior = [_TOKEN_PRIOR] * TOKEN_FEATURES + [_FINE_PRIOR] * (len(matrix) - TOKEN_FEATURES - 1) + [1.0]
    return matrix + torch.tensor(prior).diag()


def solve(matrix: Tensor, vectors: Tensor) -> Tensor:
    """The posterior's mean, with a row for each of the ``vectors``."""
    return torch.cholesky_solve(vectors.double().T, torch.linalg.cholesky(precision(matrix))).T.float()


def token_posterior(matrix: Tensor, classes: int, layer: str) -> Inf:
    """Of the tokens' weights, given the others: Λ's leading eigenvectors, and the diagonal of the rest."""
    values, vectors = torch.linalg.eigh(matrix[:TOKEN_FEATURES, :TOKEN_FEATURES])
    values, dropped = values.clamp_min(0), TOKEN_FEATURES - min(_RANK, _BUDGET // classes)
    rest = vectors[:, :dropped].square() @ values[:dropped]
    parts = (
        torch.eye(classes),
        vectors[:, dropped:],
        values[dropped:].expand(classes, -1),
        rest.expand(classes, -1),
    )
    form = InformationForm(*(part[None].float() for part in parts))
    return Inf(1 / _NOISE**2, _TOKEN_PRIOR / _NOISE**2, {layer: form})


def mean_variance(matrix: Tensor, own: Tensor) -> float:
    """A logit's variance under the information ``matrix``, on average over the pixels that gave ``own``."""
    tokens = slice(TOKEN_FEATURES)
    spread = torch.linalg.solve(precision(matrix)[tokens, tokens], own[tokens, tokens]).trace()
    return float(_NOISE**2 * spread / own[-1, -1])
