"""The result for one frame."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.images.planes import first_equal, upsample
from dbnn_ros.images.resize import Size, resize_labels
from dbnn_ros.policy import Policy
from dbnn_ros.stream.mixture import Mixture


class _Softmax(NamedTuple):
    shifted: Tensor
    unscaled: Tensor
    norm: Tensor
    top: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """NumPy arrays of ``size``, each computed on first use and unaffected by later frames.

    The mixture is interpolated up to the network's input size at most. Beyond that there is
    no detail to gain, and pixels are repeated.

    When ``state`` is not ``ok`` (``covered``, ``saturated``, ``nan`` or ``failed``) nothing is
    known: every label is ``unknown_id``, confidence and support are 0, and entropy, epistemic
    and hazard are at their largest.
    """

    mixture: Mixture
    policy: Policy
    size: Size
    working_size: Size
    passes: int
    state: str = "ok"
    detail: str = ""
    """What went wrong, in words."""
    repeats: int = 0
    """How many frames before this one were identical to it."""

    @classmethod
    def fault(cls, state: str, detail: str, classes: int, size: Size, passes: int) -> Prediction:
        most = torch.full((1, 1), math.log(classes))
        nothing = Mixture(torch.zeros(classes, 1, 1), most, torch.zeros(1, 1))
        return cls(nothing, Policy(1.0, 1.0, 0.0, 1.0, ()), size, (1, 1), passes, state, detail)

    def __repr__(self) -> str:
        return f"Prediction(size={self.size}, state={self.state!r}, passes={self.passes})"

    def resized(self, size: Size) -> Prediction:
        """The same result at another (width, height).

        When it shrinks, every output takes the most hazardous pixel of each cell, so that a
        thin pole outlives the road around it.
        """
        return self if size == self.size else replace(self, size=size)

    def with_temperature(self, temperature: float) -> Prediction:
        return replace(self, policy=replace(self.policy, temperature=temperature))

    @property
    def unknown_id(self) -> int:
        """The id after the last class."""
        return len(self.mixture.logits)

    @cached_property
    def labels(self) -> np.ndarray:
        """Class ids, uint8 H×W."""
        return self._export(self._labels)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The calibrated probability of each label, float32 H×W."""
        return self._export(self._confidence)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Calibrated, float32 C×H×W."""
        planes = self._softmax.unscaled / self._softmax.norm
        if self.size == self.working_size:
            return planes.cpu().numpy()
        return np.stack([self._export(plane) for plane in planes])

    @cached_property
    def entropy(self) -> np.ndarray:
        """Total uncertainty: the entropy of ``probabilities`` in nats, float32 H×W."""
        return self._export(self._entropy)

    @cached_property
    def epistemic(self) -> np.ndarray:
        """The part of it that is disagreement between samples, in nats, float32 H×W."""
        return self._export(self._epistemic)

    @cached_property
    def support(self) -> np.ndarray:
        """The effective number of samples behind each pixel, float32 H×W."""
        return self._export(self._support)

    @cached_property
    def mask(self) -> np.ndarray:
        """``labels``, with ``unknown_id`` where confidence, epistemic or support fails its limit."""
        return self._export(self._labels.masked_fill(self._unknown, self.unknown_id))

    @cached_property
    def mask_confidence(self) -> np.ndarray:
        """``confidence``, but 1 where the mask is unknown: that much is certain."""
        return self._export(self._confidence.masked_fill(self._unknown, 1.0))

    @cached_property
    def hazard(self) -> np.ndarray:
        """The probability of no safe class, and 1 where the mask is unknown, float32 H×W."""
        return self._export(self._hazard)

    @cached_property
    def summary(self) -> dict[str, float]:
        """Means over the frame, taken at the network's output stride, where they cost little."""
        mixture, policy = self.mixture, self.policy
        confidence = (mixture.logits / policy.temperature).softmax(dim=0).amax(dim=0)
        unknown = self._fails(confidence, mixture.epistemic, mixture.support)
        maps = {"effective_samples": mixture.support, "mean_epistemic": mixture.epistemic}
        maps["unknown_share"] = unknown.float()
        means = torch.stack([values.mean() for values in maps.values()]).tolist()
        return dict(zip(maps, means, strict=True))

    @cached_property
    def _softmax(self) -> _Softmax:
        # Shifting a pixel's logits commutes with interpolation, so it is done on the small map.
        # The floor keeps exp clear of subnormal numbers, which are very slow on a CPU.
        logits = self.mixture.logits / self.policy.temperature
        shifted = upsample(logits.sub_(logits.amax(dim=0)).clamp_min_(-80), self.working_size)
        unscaled = shifted.exp()
        return _Softmax(shifted, unscaled, unscaled.sum(dim=0), unscaled.amax(dim=0))

    @cached_property
    def _labels(self) -> Tensor:
        if self.state != "ok":
            return torch.full(self.working_size[::-1], self.unknown_id, dtype=torch.uint8)
        return first_equal(self._softmax.unscaled, self._softmax.top)

    @cached_property
    def _confidence(self) -> Tensor:
        return (self._softmax.top / self._softmax.norm).mul_(float(self.state == "ok"))

    @cached_property
    def _entropy(self) -> Tensor:
        shifted, unscaled, norm, _ = self._softmax
        expected = torch.zeros_like(norm)
        for logit, weight in zip(shifted, unscaled, strict=True):
            expected.addcmul_(logit, weight)
        return norm.log().sub_(expected.div_(norm)).clamp_min_(0)

    @cached_property
    def _epistemic(self) -> Tensor:
        return torch.minimum(upsample(self.mixture.epistemic[None], self.working_size)[0], self._entropy)

    @cached_property
    def _support(self) -> Tensor:
        return upsample(self.mixture.support[None], self.working_size)[0]

    def _fails(self, confidence: Tensor, epistemic: Tensor, support: Tensor) -> Tensor:
        policy = self.policy
        doubtful = (confidence < policy.min_confidence) | (epistemic > policy.max_epistemic)
        return doubtful | (support < policy.min_support - 1e-4)

    @cached_property
    def _unknown(self) -> Tensor:
        return self._fails(self._confidence, self._epistemic, self._support)

    @cached_property
    def _hazard(self) -> Tensor:
        safe = self._softmax.unscaled[list(self.policy.safe)].sum(dim=0) / self._softmax.norm
        return (1 - safe).clamp_(0, 1).masked_fill_(self._unknown, 1.0)

    @cached_property
    def _worst_pixels(self) -> Tensor:
        # Between equal hazards, unknown comes first and then the rarer class.
        labels = self._labels.long()
        commonness = torch.bincount(labels.flatten())[labels] / labels.numel()
        rank = self._hazard + self._unknown - 0.01 * commonness
        return F.adaptive_max_pool2d(rank[None], self.size[::-1], return_indices=True)[1][0]

    def _export(self, values: Tensor) -> np.ndarray:
        if any(wanted < have for wanted, have in zip(self.size, self.working_size, strict=True)):
            values = values.flatten()[self._worst_pixels]
        # A copy, so that a caller who edits one array does not change those made later.
        return resize_labels(values.to("cpu", copy=True).numpy(), self.size)
