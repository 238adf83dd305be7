"""Nearest-codevector search, exact or by locality-sensitive hashing.

A key is a vector x and, in OCH_Z, the index of a weight sample w. The squared distance
between keys is |x - x'|² + |w - w'|². Ties go to the newest key, which is the last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(eq=False)
class Key:
    vector: Tensor
    sample: int | None = None
    projection: Tensor | None = None


class ExactSearch:
    """``coordinates`` has a row for each weight sample, as far apart as the samples are."""

    def __init__(self, coordinates: Tensor | None = None) -> None:
        self._coordinates = coordinates

    def nearest(self, query: Key, keys: Sequence[Key]) -> int:
        """The index of the nearest key. A query with no sample is compared by its vector alone."""
        return self._closest(query, keys)[0]

    def _closest(self, query: Key, keys: Sequence[Key]) -> tuple[int, float]:
        stored = torch.stack([key.vector for key in keys]).reshape(len(keys), -1)
        squared = (stored - query.vector.reshape(1, -1)).square().sum(dim=1)
        if self._coordinates is not None and query.sample is not None:
            others = self._coordinates[[key.sample or 0 for key in keys]]
            squared = squared + (others - self._coordinates[query.sample]).square().sum(dim=1)
        distances = squared.tolist()
        index = min(reversed(range(len(keys))), key=distances.__getitem__)
        return index, distances[index]


class HashedSearch(ExactSearch):
    """Compares only keys in the query's bucket, h = floor((a₀·x + a₁·w + b) / width).

    There are log₂ K hashes, and a₁·w is computed once for each sample. An empty bucket falls
    back to exact search, and the distance found there sets the width from then on.
    """

    def __init__(self, size: int, seed: int, coordinates: Tensor | None = None) -> None:
        super().__init__(coordinates)
        self._hashes = max(1, math.ceil(math.log2(size)))
        self._generator = torch.Generator().manual_seed(seed)
        self._offsets = torch.rand(self._hashes, generator=self._generator)
        self._directions: Tensor | None = None
        self._weight_halves: Tensor | None = None
        if coordinates is not None:
            self._weight_halves = (coordinates @ self._draw(coordinates[0])).cpu()
        self._width = 1e-9
        self.misses = 0

    def nearest(self, query: Key, keys: Sequence[Key]) -> int:
        projections = torch.stack([self._project(key) for key in (*keys, query)])
        if self._weight_halves is not None and query.sample is not None:
            projections += self._weight_halves[[key.sample or 0 for key in (*keys, query)]]
        buckets = (projections / self._width + self._offsets).floor()
        candidates = (buckets[:-1] == buckets[-1]).all(dim=1).nonzero()[:, 0].tolist()
        if candidates:
            return int(candidates[self._closest(query, [keys[index] for index in candidates])[0]])
        self.misses += 1
        index, squared = self._closest(query, keys)
        self._width = max(4 * math.sqrt(squared), 1e-9)
        return index

    def _project(self, key: Key) -> Tensor:
        if self._directions is None:
            self._directions = self._draw(key.vector)
        if key.projection is None:
            key.projection = (key.vector.reshape(-1) @ self._directions).cpu()
        return key.projection

    def _draw(self, like: Tensor) -> Tensor:
        return torch.randn(like.numel(), self._hashes, generator=self._generator).to(like)


def make_search(kind: str, size: int, seed: int, coordinates: Tensor | None = None) -> ExactSearch:
    return HashedSearch(size, seed, coordinates) if kind == "hashed" else ExactSearch(coordinates)
