"""DBNN inference as printed: Algorithm 2 of the paper, for any kind of input and output."""

from __future__ import annotations

import random
from collections.abc import Callable

import torch
from torch import Tensor

from dbnn_ros.stream.histogram import Histogram, Rules
from dbnn_ros.stream.mixture import Forward
from dbnn_ros.stream.search import Key, make_search
from dbnn_ros.stream.weights import WeightIndex


class PaperDbnn:
    """OCH_Z over (input, weight sample), whose values are the prediction table, and OCH_Y.

    ``output_key`` gives the vector by which OCH_Y compares predictions.
    """

    def __init__(
        self,
        weights: WeightIndex,
        rules: Rules,
        seed: int = 0,
        search: str = "exact",
        output_key: Callable[[Tensor], Tensor] = torch.flatten,
    ) -> None:
        self._weights, self._output_key = weights, output_key
        self._rng = random.Random(seed)
        z_search = make_search(search, rules.size, seed, weights.coordinates)
        self.och_z: Histogram[Tensor] = Histogram(rules, self._rng, z_search)
        self.och_y: Histogram[Tensor] = Histogram(rules, self._rng, make_search(search, rules.size, seed))

    def step(self, x: Tensor, forward: Forward) -> tuple[Tensor, Tensor]:
        """The predictions of OCH_Y, stacked, and their weights."""
        key = Key(x, self._weights.draw(self._rng))
        share = self.och_z.update(key).share
        newest = self.och_z.codevectors[-1]
        if newest.key is key:
            newest.value = forward(key.sample)
        y = self.och_z.nearest(Key(x)).value
        assert y is not None
        self.och_y.update(Key(self._output_key(y)), share, y)
        members = torch.stack([item.value for item in self.och_y.codevectors if item.value is not None])
        return members, members.new_tensor(self.och_y.weights)
