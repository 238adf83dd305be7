"""Every per-pixel output of a mixture under a policy, as tensors on the mixture's device."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dbnn_ros.images.planes import upsample
from dbnn_ros.images.resize import Size
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.kernels.compiled import kernels_for
from dbnn_ros.stream.kernels.plain import Detail
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.stream.unknown import barely_safe, doubtful_patches, doubtful_pixels

IMAGES = {
    "labels": False,
    "mask": False,
    "entropy": False,
    "epistemic": False,
    "confidence": True,
    "mask_confidence": True,
    "hazard": True,
    "novelty": True,
}
"""The maps that are published as images, and whether each is a probability that goes out as a byte."""


def where_blind(name: str, classes: int) -> float:
    """The value of a map where nothing is known: the most cautious one."""
    if name in ("labels", "mask"):
        return classes
    return (
        math.log(classes)
        if name in ("entropy", "epistemic")
        else float(name not in ("confidence", "support"))
    )


@dataclass(frozen=True, eq=False)
class PixelMaps:
    """The maps that ``Prediction`` defines, at ``size``. Each is computed on first use, with no wait."""

    mixture: Mixture
    policy: Policy
    size: Size

    def expand(self, size: Size, with_probabilities: bool = False) -> Detail:
        logits, policy = self.mixture.logits, self.policy
        return kernels_for(logits).expand(logits, policy.temperature, policy.safe, size, with_probabilities)

    def _upsampled(self, values: Tensor) -> Tensor:
        return upsample(values[None], self.size)[0]

    @cached_property
    def detail(self) -> Detail:
        return self.expand(self.size)

    @cached_property
    def coarse(self) -> Detail:
        """The same on the mixture's own grid."""
        return self.expand((self.mixture.logits.size(2), self.mixture.logits.size(1)))

    @property
    def labels(self) -> Tensor:
        return self.detail.labels

    @property
    def confidence(self) -> Tensor:
        return self.detail.confidence

    @property
    def entropy(self) -> Tensor:
        return self.detail.entropy

    @cached_property
    def epistemic(self) -> Tensor:
        return torch.minimum(self._upsampled(self.mixture.epistemic), self.entropy)

    @cached_property
    def support(self) -> Tensor:
        return self._upsampled(self.mixture.support)

    @cached_property
    def novelty(self) -> Tensor | None:
        logits = self.mixture.scores.get(NOVELTY)
        return None if logits is None else self._upsampled(logits).sigmoid_()

    @cached_property
    def _patches(self) -> Tensor:
        if not self.policy.patches:
            return torch.zeros_like(self.mixture.support, dtype=torch.bool)
        return doubtful_patches(self.policy, self.coarse, self.mixture)

    @cached_property
    def doubtful(self) -> Tensor:
        """Unknown for any other reason than novelty."""
        policy = self.policy
        doubtful = self._upsampled(self._patches.float()) > 0.5
        if policy.by_pixel:
            doubtful |= doubtful_pixels(policy, self.confidence, self.epistemic, self.support)
        return doubtful | barely_safe(policy, self.detail.safe) if policy.min_safety else doubtful

    @cached_property
    def unknown(self) -> Tensor:
        return (
            self.doubtful
            if self.novelty is None
            else self.doubtful | (self.novelty > self.policy.max_novelty)
        )

    @property
    def mask(self) -> Tensor:
        return self.labels.masked_fill(self.unknown, len(self.mixture.logits))

    @property
    def mask_confidence(self) -> Tensor:
        return self.confidence.masked_fill(self.unknown, 1.0)

    @cached_property
    def hazard(self) -> Tensor:
        return (1 - self.detail.safe).clamp_(0, 1).masked_fill_(self.unknown, 1.0)

    @staticmethod
    def statistics(with_novelty: bool) -> list[str]:
        """The names of the numbers of ``summary``."""
        return ["effective_samples", "mean_epistemic", "unknown_share", "hidden_share", "novel_share"][
            : 4 + with_novelty
        ]

    def summary(self, scene: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Means over ``scene``. It and ``hidden`` are masks on the mixture's grid."""
        mixture, policy = self.mixture, self.policy
        hidden = torch.zeros_like(scene) if hidden is None else hidden
        unknown, novel = self._patches | hidden, []
        if policy.by_pixel:
            unknown |= doubtful_pixels(policy, self.coarse.confidence, mixture.epistemic, mixture.support)
        if NOVELTY in mixture.scores:
            novel = [mixture.scores[NOVELTY].sigmoid() > policy.max_novelty]
            unknown |= novel[0]
        maps = [mixture.support * ~hidden, mixture.epistemic, unknown, hidden, *novel]
        return (torch.stack([values.float() for values in maps]) * scene).sum(
            dim=(1, 2)
        ) / scene.sum().clamp_min(1)
