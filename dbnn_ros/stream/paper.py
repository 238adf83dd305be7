"""DBNN inference as printed: Algorithm 2 of the paper, for any kind of input and output."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.stream.histogram import Histogram, OchParameters
from dbnn_ros.stream.search import Key, make_search

Y = TypeVar("Y")


class PaperDbnn(Generic[Y]):
    """OCH_Z over (input, weight sample), whose values are the prediction table, and OCH_Y.

    ``output_key`` gives the vector by which OCH_Y compares predictions.
    """

    def __init__(
        self,
        weights: WeightIndex,
        parameters: OchParameters,
        seed: int = 0,
        search: str = "exact",
        output_key: Callable[[Any], Tensor] = torch.flatten,
    ) -> None:
        self._weights, self._output_key = weights, output_key
        self._rng = random.Random(seed)
        z_search = make_search(search, parameters.size, seed, weights.coordinates)
        self.och_z: Histogram[Y] = Histogram(parameters, self._rng, z_search)
        self.och_y: Histogram[Y] = Histogram(
            parameters, self._rng, make_search(search, parameters.size, seed)
        )

    def step(self, x: Tensor, forward: Callable[[int | None], Y]) -> tuple[list[Y], Tensor]:
        """The predictions of OCH_Y, and their weights. ``forward`` predicts ``x`` under a weight sample."""
        key = Key(x, self._weights.draw(self._rng))
        share = self.och_z.update(key).share
        newest = self.och_z.codevectors[-1]
        if newest.key is key:
            newest.value = forward(key.sample)
        y = self.och_z.nearest(Key(x)).value
        assert y is not None
        self.och_y.update(Key(self._output_key(y)), share, y)
        members = [item.value for item in self.och_y.codevectors if item.value is not None]
        return members, x.new_tensor(self.och_y.weights)
