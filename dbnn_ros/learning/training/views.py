"""Augmented crops that a frozen network has encoded once, so that training learns from them many times."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dbnn_ros.learning.training.examples import Batch, Examples
from dbnn_ros.learning.training.recipe import Recipe
from dbnn_ros.util.progress import progress

Encoder = Callable[[Tensor], dict[str, Tensor]]
"""From images to maps, under the names of the fields of a ``Batch``."""


class Views:
    def __init__(self, examples: Examples, encode: Encoder, recipe: Recipe, device: torch.device) -> None:
        self._examples, self._crops, self._maps = examples, [], []
        for index in progress(range(recipe.views), "encode", recipe.views):
            crop = examples.crop(np.random.default_rng([recipe.seed, index, 1]), recipe)
            with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, recipe.precision == "bf16"):
                maps = encode(examples.stack([crop]).images.to(device))
            self._maps.append({name: values[0].half().cpu() for name, values in maps.items()})
            self._crops.append(crop)

    def batch(self, rng: Generator, recipe: Recipe) -> Batch:
        chosen = rng.integers(len(self._crops), size=recipe.batch)
        images, labels = self._examples.stack([self._crops[index] for index in chosen])[:2]
        maps = {name: torch.stack([self._maps[index][name] for index in chosen]) for name in self._maps[0]}
        if rng.uniform() < 0.5:  # The mirror image of a map stands for the map of the mirror image.
            images, labels = images.flip(3), labels.flip(2)
            maps = {name: values.flip(3) for name, values in maps.items()}
        return Batch(images, labels, **{name: values.float() for name, values in maps.items()})
