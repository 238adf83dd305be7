"""The online codevector histogram (OCH): Algorithm 1 of the DBNN paper."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from dbnn_ros.stream.search import ExactSearch, Key

T = TypeVar("T")


@dataclass(frozen=True)
class OchParameters:
    """K, λ and σ(φ). ``keep_newest`` departs from the paper, which may delete what it just added."""

    size: int = 10
    decay: float = 1.3
    gain: float = 1.0
    keep_newest: bool = True

    def chance(self, excess: float) -> float:
        """σ(excess + φ), written so that σ(φ) = 1, where φ is infinite, is exact."""
        odds = self.gain * math.exp(excess)
        return odds / (odds + (1 - self.gain))


@dataclass(eq=False)
class Codevector(Generic[T]):
    """``value`` is whatever the owner keeps with a key; it goes when the codevector does."""

    key: Key
    count: float
    value: T | None = None


class Update(NamedTuple):
    gained: bool
    share: float
    """α of Algorithm 2: the credit as a share of the total."""


class Histogram(Generic[T]):
    """A weighted set of recent vectors, oldest first. Vectors stay on their device.

    K is only the average size, so there is a hard cap of 2K, and the last codevector is
    never deleted. The cap also bounds the counts where λ is too small to.
    """

    def __init__(
        self, parameters: OchParameters, rng: random.Random, search: ExactSearch | None = None
    ) -> None:
        self.parameters = parameters
        self.codevectors: list[Codevector[T]] = []
        self._rng = rng
        self._search = search or ExactSearch()

    def __len__(self) -> int:
        return len(self.codevectors)

    @property
    def total(self) -> float:
        return sum(item.count for item in self.codevectors)

    @property
    def weights(self) -> list[float]:
        total = self.total
        return [item.count / total for item in self.codevectors]

    def nearest(self, query: Key) -> Codevector[T]:
        return self.codevectors[self._search.nearest(query, [item.key for item in self.codevectors])]

    def update(self, key: Key, count: float = 1.0, value: T | None = None, force: bool = False) -> Update:
        """Credit the nearest codevector, perhaps split it with ``key``, decay, and delete.

        ``force`` makes the split certain.
        """
        if not self.codevectors:
            self.codevectors.append(Codevector(key, count, value))
            return Update(gained=True, share=1.0)
        parameters, even = self.parameters, 1 / self.parameters.size
        nearest = self.nearest(key)
        nearest.count += count
        total = self.total
        kept = decay_factor(parameters.decay, total)
        gained = self._rng.random() < parameters.chance(nearest.count / total - even) or force
        if gained:
            self.codevectors.append(Codevector(key, (1 - kept) * nearest.count, value))
            nearest.count *= kept
        for item in self.codevectors:
            item.count *= kept

        newest = self.codevectors[-1]
        self.codevectors = [
            item
            for item, weight in zip(self.codevectors, self.weights, strict=True)
            if self._rng.random() >= parameters.chance(even - weight) * even
            or (parameters.keep_newest and item is newest)
        ] or [newest]
        if len(self) > 2 * parameters.size:
            self.codevectors.remove(min(self.codevectors[:-1], key=lambda item: item.count))
        return Update(gained, count / total)


def decay_factor(decay: float, total: float) -> float:
    """γ = exp(-λ/N), kept inside (0, 1) so that no count underflows to nothing at once."""
    return math.exp(-min(max(decay / total, 1e-12), 30.0))
