"""The six methods behind one interface. A method is reset by making it anew."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from dbnn_ros.backends.cuda_graph import upload
from dbnn_ros.model.networks.graph import LOGITS, Maps
from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.settings import Settings
from dbnn_ros.settings.specs import Fusion
from dbnn_ros.stream.aligned import AlignedDbnn, Step
from dbnn_ros.stream.context import FrameContext
from dbnn_ros.stream.histogram import OchParameters
from dbnn_ros.stream.mixture import Mixture, Passes
from dbnn_ros.stream.paper import PaperDbnn


class Method(Protocol):
    def start(self, now: FrameContext) -> None:
        """Take a frame before the camera checks, so that a GPU can work during them."""

    def step(self, now: FrameContext) -> Mixture:
        """Fuse a frame."""


class Plain(Method):
    """``dnn``: one pass with the trained weights."""

    def __init__(self, weights: WeightIndex, settings: Settings) -> None:
        pass

    def step(self, now: FrameContext) -> Mixture:
        return Mixture.single(now.forward(None))


class MonteCarlo(Method):
    """``mu``: the whole weight set on every frame."""

    def __init__(self, weights: WeightIndex, settings: Settings) -> None:
        self._size = weights.size

    def step(self, now: FrameContext) -> Mixture:
        mixer = Passes()
        for sample in range(self._size):
            mixer.add([now.forward(sample)])
        return mixer.result()


class MovingAverage(Method):
    """``ema``: one sample a frame under an exponential average, unaligned (VQ-BNN)."""

    def __init__(self, weights: WeightIndex, settings: Settings) -> None:
        self._samples = weights.cycle(random.Random(settings.seed))
        self._decay, self._passes = settings.ema_decay, min(settings.burst, weights.size)
        self._mixer = Passes()

    def step(self, now: FrameContext) -> Mixture:
        self._mixer.fade(self._decay)
        for _ in range(self._passes):
            self._mixer.add([now.forward(next(self._samples))])
        self._passes = 1
        return self._mixer.result()


class PaperSegmentation(Method):
    """``dbnn-paper``: Algorithm 2, with OCH_Y comparing label maps."""

    def __init__(self, weights: WeightIndex, settings: Settings) -> None:
        och = OchParameters(
            settings.paper_size, settings.paper_decay, settings.pass_probability, keep_newest=False
        )
        self._dbnn: PaperDbnn[Maps] = PaperDbnn(weights, och, settings.seed, settings.search, _one_hot_labels)

    def step(self, now: FrameContext) -> Mixture:
        members, weights = self._dbnn.step(now.thumbnail, now.forward)
        mixer = Passes()
        mixer.add(members, upload(weights, now.backend.device))
        return mixer.result()


def _one_hot_labels(maps: Maps) -> Tensor:
    """The squared distance between two of these counts the sampled pixels that differ, twice."""
    sampled = maps[LOGITS][:, ::2, ::2]
    return (sampled == sampled.amax(dim=0)).to(torch.float32)


_FUSIONS: dict[Fusion, Callable[[WeightIndex, Settings], Method]] = {
    Fusion.NONE: Plain,
    Fusion.MONTE_CARLO: MonteCarlo,
    Fusion.MOVING_AVERAGE: MovingAverage,
    Fusion.PAPER: PaperSegmentation,
}


def make_method(weights: WeightIndex, settings: Settings, step: Step | None = None) -> Method:
    """``step`` runs the aligned methods on a GPU."""
    spec = settings.method_spec
    weights = weights if spec.bayesian else WeightIndex()
    if spec.fusion is Fusion.ALIGNED:
        return AlignedDbnn(weights, settings, step)
    return _FUSIONS[spec.fusion](weights, settings)
