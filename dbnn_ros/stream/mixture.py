"""What a method makes of its passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.model.networks.graph import LOGITS, Maps
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.kernels.mixer import Mixer


class Rendered(NamedTuple):
    """The summary of a mixture and some of its images, at the working size, as a GPU made them.

    A reader adds the name of each image that it asks for to ``wanted``, and the next frame brings those.
    """

    policy: Policy
    images: Mapping[str, Tensor]
    summary: Mapping[str, float]
    wanted: set[str]


@dataclass(frozen=True)
class Mixture:
    """``logits`` is C×…; ``epistemic`` (nats) and ``support`` (samples) drop the class axis.

    ``scores`` holds the members' weighted mean of each map beside the logits, with no channel axis.
    """

    logits: Tensor
    epistemic: Tensor
    support: Tensor
    scores: Maps = field(default_factory=dict)
    rendered: Rendered | None = None

    @classmethod
    def single(cls, maps: Maps) -> Mixture:
        logits = maps[LOGITS]
        scores = {name: values[0] for name, values in maps.items() if name != LOGITS}
        return cls(logits, torch.zeros_like(logits[0]), torch.ones_like(logits[0]), scores)

    @classmethod
    def of_planes(cls, planes: Tensor, scored: Sequence[str]) -> Mixture:
        """From ``Mixer.planes``. ``scored`` names the maps beside the logits."""
        classes = len(planes) - len(scored) - 2
        scores = dict(zip(scored, planes[classes:-2], strict=True))
        return cls(planes[:classes], planes[-2], planes[-1], scores)

    def on_host(self) -> Mixture:
        """On the CPU, by one copy. This is where a step waits for its GPU."""
        if self.logits.device.type == "cpu":
            return self
        others = torch.stack([*self.scores.values(), self.epistemic, self.support])
        return self.of_planes(torch.cat([self.logits, others]).cpu(), list(self.scores))

    def is_one_of(self, classes: Sequence[int]) -> np.ndarray:
        """Where the most likely class is among these."""
        logits = self.logits.numpy()
        return np.asarray(logits[list(classes)].max(axis=0, initial=-np.inf) >= logits.max(axis=0))

    def is_finite(self) -> bool:
        return all(
            np.isfinite(part.numpy()).all() for part in (self.logits, self.epistemic, *self.scores.values())
        )


class Passes:
    """Mixes whole passes that need no aligning."""

    def __init__(self) -> None:
        self._mixer = Mixer()
        self._scored: list[str] = []
        self.fade = self._mixer.fade

    def add(self, members: Sequence[Maps], weights: Tensor | None = None) -> None:
        self._scored, classes = list(members[0])[1:], len(members[0][LOGITS])
        stack = torch.stack([torch.cat(list(maps.values())) for maps in members])
        self._mixer.add(stack[:, :classes], stack[:, classes:], weights)

    def result(self) -> Mixture:
        return Mixture.of_planes(self._mixer.planes(), self._scored)
