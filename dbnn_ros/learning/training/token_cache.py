"""Crops that a frozen backbone has encoded once, so that a head learns from them many times."""

from __future__ import annotations

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from dbnn_ros.learning.training.examples import Batch, Examples
from dbnn_ros.learning.training.recipe import Recipe
from dbnn_ros.util.progress import progress


class TokenCache:
    def __init__(self, examples: Examples, backbone: nn.Module, recipe: Recipe, device: torch.device) -> None:
        self._examples, self._crops, self._tokens = examples, [], []
        for index in progress(range(recipe.views), "encode", recipe.views):
            crop = examples.crop(np.random.default_rng([recipe.seed, index, 1]), recipe)
            with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, recipe.precision == "bf16"):
                self._tokens.append(backbone(examples.stack([crop]).images.to(device))[0].half().cpu())
            self._crops.append(crop)

    def batch(self, rng: Generator, recipe: Recipe) -> Batch:
        chosen = rng.integers(len(self._crops), size=recipe.batch)
        images, labels = self._examples.stack([self._crops[index] for index in chosen])[:2]
        tokens = torch.stack([self._tokens[index] for index in chosen])
        if rng.uniform() < 0.5:  # The mirror image of the tokens stands for the tokens of the mirror image.
            images, labels, tokens = images.flip(3), labels.flip(2), tokens.flip(3)
        return Batch(images, labels, None, tokens)
