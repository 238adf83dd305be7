"""OCH_W as a stream sees it: indices of weight samples, and the order that they come in."""

from __future__ import annotations

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, cycle, repeat

from torch import Tensor


@dataclass(frozen=True)
class WeightIndex:
    """``size`` equally likely samples; 0 stands for the trained weights alone.

    ``coordinates`` has a row for each sample, as far apart as the samples are.
    """

    size: int = 0
    coordinates: Tensor | None = None

    def cycle(self, rng: random.Random) -> Iterator[int | None]:
        """Every sample once a round, in an order shuffled at the start.

        Neighbours (2i, 2i + 1) stay together: a posterior draws them as mirror images, whose
        errors cancel to first order. One order for all rounds keeps a sample from meeting
        itself in the history, where it would count twice.
        """
        pairs = [range(first, min(first + 2, self.size)) for first in range(0, self.size, 2)]
        rng.shuffle(pairs)
        return cycle(chain(*pairs)) if self.size else repeat(None)

    def draw(self, rng: random.Random) -> int | None:
        return rng.randrange(self.size) if self.size else None
