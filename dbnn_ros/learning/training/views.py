"""Augmented crops that a frozen network has encoded once, so that training learns from them many times."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dbnn_ros.images.resize import resize_labels, resize_picture
from dbnn_ros.learning.training.examples import Batch, Example, Examples
from dbnn_ros.learning.training.recipe import Recipe
from dbnn_ros.util.progress import progress

Encoder = Callable[[Tensor], dict[str, Tensor]]
"""From images to maps, under the names of the fields of a ``Batch``."""

_SQUEEZED = 0.4
"""The share of a student's batches that are made narrower."""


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
        maps = {name: torch.stack([self._maps[index][name] for index in chosen]) for name in self._maps[0]}
        batch = self._stack(rng, [self._crops[index] for index in chosen], recipe)
        batch = batch._replace(**{name: values.float() for name, values in maps.items()})
        if rng.uniform() < 0.5:  # The mirror image of a map stands for the map of the mirror image.
            return Batch._make(None if values is None else values.flip(-1) for values in batch)
        return batch

    def _stack(self, rng: Generator, crops: list[Example], recipe: Recipe) -> Batch:
        return self._examples.stack(crops)


class TaughtViews(Views):
    """The maps are a teacher's, so the student may see a harder picture than the teacher did.

    On streets each draw gets new debris, where only the labels count, and some are squeezed sideways as
    a wide camera's frames are.
    """

    def _stack(self, rng: Generator, crops: list[Example], recipe: Recipe) -> Batch:
        street = recipe.augment == "street"
        shown = [self._examples.littered(rng, crop) for crop in crops] if street else crops
        taught = [new.labels == old.labels for new, old in zip(shown, crops, strict=True)]
        if street and rng.uniform() < _SQUEEZED:
            side = len(crops[0].rgb)
            size = (8 * round(side * rng.uniform(0.5, 0.85) / 8), side)
            shown = [Example(resize_picture(e.rgb, size), resize_labels(e.labels, size)) for e in shown]
        return self._examples.stack(shown)._replace(taught=torch.from_numpy(np.stack(taught)))
