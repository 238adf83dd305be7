"""Frames as batches of augmented crops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dbnn_ros.data.recordings.frames import Frame
from dbnn_ros.data.synthetic.augmentation import StrongAugmentation
from dbnn_ros.data.synthetic.nuisance import ground_class
from dbnn_ros.evaluation.truth import check_label_size
from dbnn_ros.images.resize import resize_labels, resize_picture
from dbnn_ros.learning.training.augment import cropped, degrade, random_view
from dbnn_ros.learning.training.recipe import Recipe
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.util.errors import SourceError

_AIMED = 0.4
"""The share of crops that are aimed at a class, and more often at a rare one."""
_PLAIN = 0.25
"""The share of crops that strong augmentation leaves with light changes only."""


class Example(NamedTuple):
    rgb: np.ndarray
    labels: np.ndarray


class Batch(NamedTuple):
    """``features`` are a teacher's, to imitate, and ``answers`` its logits of the classes and then of
    novelty. Both hold only at the pixels in the mask ``taught``. ``tokens`` are those of the network's own
    frozen backbone.
    """

    images: Tensor
    labels: Tensor
    features: Tensor | None = None
    tokens: Tensor | None = None
    answers: Tensor | None = None
    taught: Tensor | None = None


class Examples:
    """Labelled frames at the network's size, read from their files when they are needed.

    ``weights`` gives each frame's chance to be drawn. ``ground`` is the class that objects are pasted on.
    """

    def __init__(
        self,
        frames: Sequence[Frame],
        classes: int,
        spec: InputSpec,
        cutouts: Sequence[np.ndarray] = (),
        weights: Sequence[float] = (),
        ground: int | None = None,
    ) -> None:
        self._frames, self._spec = frames, spec
        self._weights = np.array(weights) / sum(weights) if weights else None
        # Reading every frame now also finds a bad file before the long work starts.
        counts = [np.bincount(self[index].labels.ravel(), minlength=256) for index in range(len(frames))]
        self._pixels = np.array([row[:classes] for row in counts])
        if not self._pixels.any():
            raise SourceError("every label is void, so there is nothing to learn from")
        if ground is None:
            ground = ground_class([self[i].labels for i in range(0, len(self), len(self) // 50 + 1)], classes)
        self._augment = StrongAugmentation(ground, self._donor, cutouts)

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> Example:
        frame = self._frames[index]
        assert frame.labels is not None
        rgb, labels = frame.rgb(), frame.labels()
        check_label_size(frame.name, labels, rgb)
        return Example(resize_picture(rgb, self._spec.size), resize_labels(labels, self._spec.size))

    def stack(self, examples: Sequence[Example]) -> Batch:
        images = torch.from_numpy(np.stack([example.rgb for example in examples]))
        labels = torch.from_numpy(np.stack([example.labels for example in examples]))
        return Batch(self._spec.normalise(images), labels.long())

    def batch(self, rng: Generator, recipe: Recipe) -> Batch:
        return self.stack([self.crop(rng, recipe) for _ in range(recipe.batch)])

    def _choose(self, rng: Generator) -> tuple[Example, int | None]:
        """An example, and the class that its crop must hold, if any."""
        focus, index = None, int(rng.choice(len(self), p=self._weights))
        if rng.uniform() < _AIMED:
            totals = self._pixels.sum(axis=0)
            rarity = np.where(totals > 0, 1 / np.sqrt(totals + 1), 0)
            focus = int(rng.choice(len(rarity), p=rarity / rarity.sum()))
            share = np.sqrt(self._pixels[:, focus]) * (1 if self._weights is None else self._weights)
            index = int(rng.choice(len(self), p=share / share.sum()))
        return self[index], focus

    def crop(self, rng: Generator, recipe: Recipe) -> Example:
        example, focus = self._choose(rng)
        side, strong = min(recipe.crop, *recipe.size), recipe.augment != "light" and rng.uniform() > _PLAIN
        view = random_view(rng, example.labels, side, focus, wide=strong, far=recipe.augment == "street")
        rgb, labels = cropped(example.rgb, example.labels, view, side, mirror_labels=strong)
        rgb = replace(self._augment, kind=recipe.augment)(rng, rgb, labels) if strong else degrade(rng, rgb)
        return Example(rgb, labels)

    def littered(self, rng: Generator, crop: Example) -> Example:
        """A copy of a crop with new debris and paint, and perhaps in other light."""
        labels = crop.labels.copy()
        rgb = self._augment.litter(rng, crop.rgb.copy(), labels)
        return Example(degrade(rng, rgb) if rng.uniform() < 0.5 else rgb, labels)

    def _donor(self, rng: Generator) -> Example:
        return self[int(rng.choice(len(self), p=self._weights))]
