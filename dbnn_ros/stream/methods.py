"""The six methods behind one interface. A method is reset by making it anew."""

from __future__ import annotations

import random
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.settings import BAYESIAN_METHODS, Settings
from dbnn_ros.stream.aligned import AlignedDbnn
from dbnn_ros.stream.histogram import Rules
from dbnn_ros.stream.mixture import Forward, Mixer, Mixture
from dbnn_ros.stream.paper import PaperDbnn
from dbnn_ros.stream.weights import WeightIndex


class Method(Protocol):
    def step(self, rgb: np.ndarray, thumbnail: Tensor, forward: Forward, behind: bool) -> Mixture:
        """Fuse a frame, given at the network's size and as the vector that OCH_Z compares.

        ``behind`` says that frames went by unused since the last step.
        """


class Plain:
    """``dnn``: one pass with the trained weights."""

    def step(self, rgb: np.ndarray, thumbnail: Tensor, forward: Forward, behind: bool) -> Mixture:
        return Mixture.single(forward(None))


class MonteCarlo:
    """``mu``: the whole weight set on every frame."""

    def __init__(self, weights: WeightIndex) -> None:
        self._size = weights.size

    def step(self, rgb: np.ndarray, thumbnail: Tensor, forward: Forward, behind: bool) -> Mixture:
        mixer = Mixer()
        for sample in range(self._size):
            mixer.add(forward(sample)[None])
        return mixer.result()


class MovingAverage:
    """``ema``: one sample a frame under an exponential average, unaligned (VQ-BNN)."""

    def __init__(self, weights: WeightIndex, settings: Settings) -> None:
        self._samples = weights.cycle(random.Random(settings.seed))
        self._decay, self._passes = settings.ema_decay, min(settings.burst, weights.size)
        self._mixer = Mixer()

    def step(self, rgb: np.ndarray, thumbnail: Tensor, forward: Forward, behind: bool) -> Mixture:
        self._mixer.fade(self._decay)
        for _ in range(self._passes):
            self._mixer.add(forward(next(self._samples))[None])
        self._passes = 1
        return self._mixer.result()


class PaperSegmentation:
    """``dbnn-paper``: Algorithm 2, with OCH_Y comparing label maps."""

    def __init__(self, weights: WeightIndex, settings: Settings) -> None:
        rules = Rules(settings.paper_size, settings.paper_decay, settings.pass_probability, False)
        self._dbnn = PaperDbnn(weights, rules, settings.seed, settings.search, _one_hot_labels)

    def step(self, rgb: np.ndarray, thumbnail: Tensor, forward: Forward, behind: bool) -> Mixture:
        mixer = Mixer()
        mixer.add(*self._dbnn.step(thumbnail, forward))
        return mixer.result()


def _one_hot_labels(logits: Tensor) -> Tensor:
    """The squared distance between two of these counts the sampled pixels that differ, twice."""
    sampled = logits[:, ::2, ::2]
    return (sampled == sampled.amax(dim=0)).to(torch.float32)


def make_method(weights: WeightIndex, settings: Settings) -> Method:
    if settings.method not in BAYESIAN_METHODS:
        return Plain() if settings.method == "dnn" else AlignedDbnn(WeightIndex(), settings)
    if settings.method == "mu":
        return MonteCarlo(weights)
    if settings.method == "ema":
        return MovingAverage(weights, settings)
    if settings.method == "dbnn-paper":
        return PaperSegmentation(weights, settings)
    return AlignedDbnn(weights, settings)
