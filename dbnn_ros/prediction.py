"""The result for one frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.data.images.mounting import Framing
from dbnn_ros.data.images.planes import upsample
from dbnn_ros.data.images.resize import Size, resize_labels, resize_mask
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.stream.kernels.compiled import kernels_for
from dbnn_ros.stream.kernels.plain import Detail
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.stream.policy import Policy
from dbnn_ros.stream.unknown import barely_safe, doubtful_patches, doubtful_pixels

_OF_ANY_SIZE = (
    "_detail",
    "_labels",
    "_confidence",
    "_novelty",
    "_coarse_doubt",
    "_unknown",
    "_hazard",
)
"""What a resized result need not compute again."""
_CERTAIN = 30.0
"""A logit whose probability rounds to 1."""


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """NumPy arrays of ``size``, each computed on first use and unaffected by later frames.

    The mixture is interpolated up to the network's input size at most. Beyond that there is
    no detail to gain, and pixels are repeated.

    When ``state`` is not ``ok`` (``covered``, ``saturated``, ``noise``, ``frozen``, ``nan`` or ``failed``)
    nothing is known: every label is ``unknown_id``, confidence and support are 0, and entropy, epistemic,
    novelty and hazard are at their largest. The same goes for the pixels of a good frame that are ``blind``.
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
    framing: Framing | None = None
    """Where the mixture lies in the camera's picture. With none, it fills it."""
    obstructed: np.ndarray | None = None
    """Where something on the lens hides the scene, as a small map like the mixture."""
    unfamiliarity: float | None = None
    """The scene's doubt over the last few frames, as a multiple of the bundle's familiar level."""
    frozen: bool = False
    """Whether the picture has stopped changing, but for noise."""

    @classmethod
    def fault(
        cls, state: str, detail: str, classes: int, size: Size, passes: int, scores: Sequence[str] = ()
    ) -> Prediction:
        """``scores`` names the model's maps beside the logits."""
        most, certain = torch.full((1, 1), math.log(classes)), torch.full((1, 1), _CERTAIN)
        nothing = Mixture(torch.zeros(classes, 1, 1), most, torch.zeros(1, 1), dict.fromkeys(scores, certain))
        return cls(nothing, Policy(1.0, 1.0, 0.0, 1.0, (), 0.0), size, (1, 1), passes, state, detail)

    def __repr__(self) -> str:
        return f"Prediction(size={self.size}, state={self.state!r}, passes={self.passes})"

    def resized(self, size: Size) -> Prediction:
        """The same result at another (width, height).

        When it shrinks, every output takes the most hazardous pixel of each cell, so that a
        thin pole outlives the road around it.
        """
        if size == self.size:
            return self
        other = replace(self, size=size)
        other.__dict__.update({name: self.__dict__[name] for name in _OF_ANY_SIZE if name in self.__dict__})
        return other

    def at_full_detail(self) -> Prediction:
        """At the least size that loses nothing, which is no larger than the camera's."""
        camera = self.framing.camera if self.framing else self.size
        view = self.framing.view_size() if self.framing else self.size
        spare = 0 if view == camera else 2  # A crop is rounded inwards on each side.
        shares = [(have + spare) / whole for have, whole in zip(self.working_size, view, strict=True)]
        if self.framing and self.framing.mounting.turns % 2:
            shares.reverse()
        width, height = (min(round(share * side), side) for share, side in zip(shares, camera, strict=True))
        return self.resized((width, height))

    def with_temperature(self, temperature: float) -> Prediction:
        return replace(self, policy=replace(self.policy, temperature=temperature))

    @property
    def unknown_id(self) -> int:
        """The id after the last class."""
        return len(self.mixture.logits)

    @cached_property
    def labels(self) -> np.ndarray:
        """Class ids, uint8 H×W."""
        return self._export(self._labels, self.unknown_id)

    @cached_property
    def confidence(self) -> np.ndarray:
        """The calibrated probability of each label, float32 H×W."""
        return self._export(self._confidence, 0)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Calibrated, float32 C×H×W."""
        planes = self._expand(with_probabilities=True).probabilities
        assert planes is not None
        if self.size == self.working_size and self._is_whole:
            return planes.numpy()
        return np.stack([self._export(plane, 1 / len(planes)) for plane in planes])

    @cached_property
    def entropy(self) -> np.ndarray:
        """Total uncertainty: the entropy of ``probabilities`` in nats, float32 H×W."""
        return self._export(self._detail.entropy, math.log(self.unknown_id))

    @cached_property
    def epistemic(self) -> np.ndarray:
        """The part of it that is disagreement between samples, in nats, float32 H×W."""
        return self._export(self._epistemic, math.log(self.unknown_id))

    @cached_property
    def support(self) -> np.ndarray:
        """The effective number of samples behind each pixel, float32 H×W."""
        return self._export(self._support, 0)

    @cached_property
    def novelty(self) -> np.ndarray | None:
        """How surely each pixel belongs to none of the classes, float32 H×W from 0 to 1.

        None if the bundle has no novelty model.
        """
        return None if self._novelty is None else self._export(self._novelty, 1)

    @cached_property
    def mask(self) -> np.ndarray:
        """``labels``, with ``unknown_id`` where a pixel is novel or too doubtful."""
        return self._export(self._labels.masked_fill(self._unknown, self.unknown_id), self.unknown_id)

    @cached_property
    def mask_confidence(self) -> np.ndarray:
        """``confidence``, but 1 where the mask is unknown: that much is certain."""
        return self._export(self._confidence.masked_fill(self._unknown, 1.0), 1)

    @cached_property
    def hazard(self) -> np.ndarray:
        """The probability of no safe class, and 1 where the mask is unknown, float32 H×W."""
        return self._export(self._hazard, 1)

    @property
    def outside(self) -> np.ndarray | None:
        """Where the picture is cropped away or shows the robot, bool H×W; None if nowhere.

        Statistics should leave these pixels out.
        """
        return self.framing.outside(self.size) if self.framing else None

    def mean(self, values: np.ndarray) -> float:
        """The mean of one of this result's maps, less ``outside``."""
        return float((values if self.outside is None else values[~self.outside]).mean())

    @cached_property
    def blind(self) -> np.ndarray | None:
        """``outside``, and where something on the lens hides the scene."""
        if self.obstructed is None:
            return self.outside
        hidden = self._place(resize_mask(self.obstructed, self._view_size))
        return hidden if self.outside is None else hidden | self.outside

    @cached_property
    def summary(self) -> dict[str, float]:
        """Means over the frame less ``outside``. They are taken on the mixture, where they cost little."""
        mixture = self.mixture
        hidden = self._coarse(self.obstructed)
        maps = {"effective_samples": mixture.support * ~hidden, "mean_epistemic": mixture.epistemic}
        maps |= {"unknown_share": self._coarse_doubt | hidden, "hidden_share": hidden}
        if NOVELTY in mixture.scores:
            novel = mixture.scores[NOVELTY].sigmoid() > self.policy.max_novelty
            maps |= {"unknown_share": maps["unknown_share"] | novel, "novel_share": novel}
        scene = ~self._coarse(self.framing.body if self.framing else None)
        sums = (torch.stack([values.float() for values in maps.values()]) * scene).sum(dim=(1, 2))
        means = dict(zip(maps, (sums / scene.sum().clamp_min(1)).tolist(), strict=True))
        if self._shrinks or self.policy.min_safety:  # Either makes more of the mask unknown than that.
            means["unknown_share"] = self.mean(self.mask == self.unknown_id)
        return means

    def _coarse(self, mask: np.ndarray | None) -> Tensor:
        """A boolean map of the view, on the mixture's grid."""
        like = self.mixture.epistemic
        if mask is None:
            return torch.zeros_like(like, dtype=torch.bool)
        return torch.from_numpy(resize_mask(mask, (like.shape[1], like.shape[0])))

    @cached_property
    def _coarse_doubt(self) -> Tensor:
        mixture, policy = self.mixture, self.policy
        size = mixture.logits.size(2), mixture.logits.size(1)
        coarse = kernels_for(mixture.logits).expand(mixture.logits, policy.temperature, policy.safe, size)
        if policy.patches:
            return doubtful_patches(
                policy, coarse.confidence, coarse.safe > 0.5, mixture.epistemic, mixture.support
            )
        return doubtful_pixels(policy, coarse.confidence, mixture.epistemic, mixture.support)

    def _expand(self, with_probabilities: bool = False) -> Detail:
        mixture, policy = self.mixture, self.policy
        logits = mixture.logits if mixture.device_logits is None else mixture.device_logits
        return kernels_for(logits).expand(
            logits, policy.temperature, policy.safe, self.working_size, with_probabilities
        )

    @cached_property
    def _detail(self) -> Detail:
        return self._expand()

    @cached_property
    def _labels(self) -> Tensor:
        labels = self._detail.labels
        return labels if self.state == "ok" else torch.full_like(labels, self.unknown_id)

    @cached_property
    def _confidence(self) -> Tensor:
        confidence = self._detail.confidence
        return confidence if self.state == "ok" else torch.zeros_like(confidence)

    @cached_property
    def _epistemic(self) -> Tensor:
        return torch.minimum(
            upsample(self.mixture.epistemic[None], self.working_size)[0], self._detail.entropy
        )

    @cached_property
    def _support(self) -> Tensor:
        return upsample(self.mixture.support[None], self.working_size)[0]

    @cached_property
    def _novelty(self) -> Tensor | None:
        logits = self.mixture.scores.get(NOVELTY)
        return None if logits is None else upsample(logits[None], self.working_size)[0].sigmoid_()

    @cached_property
    def _unknown(self) -> Tensor:
        if self.policy.patches:
            doubtful = upsample(self._coarse_doubt[None].float(), self.working_size)[0] > 0.5
        else:
            doubtful = doubtful_pixels(self.policy, self._confidence, self._epistemic, self._support)
        if self.policy.min_safety:
            doubtful |= barely_safe(self.policy, self._detail.safe)
        return doubtful if self._novelty is None else doubtful | (self._novelty > self.policy.max_novelty)

    @cached_property
    def _hazard(self) -> Tensor:
        return (1 - self._detail.safe).clamp_(0, 1).masked_fill_(self._unknown, 1.0)

    @cached_property
    def _worst_pixels(self) -> Tensor:
        # Between equal hazards, unknown comes first and then the rarer class.
        labels = self._labels.long()
        commonness = torch.bincount(labels.flatten())[labels] / labels.numel()
        rank = self._hazard + self._unknown - 0.01 * commonness
        return F.adaptive_max_pool2d(rank[None], self._view_size[::-1], return_indices=True)[1][0]

    @property
    def _shrinks(self) -> bool:
        return any(wanted < have for wanted, have in zip(self._view_size, self.working_size, strict=True))

    @property
    def _is_whole(self) -> bool:
        return self.blind is None and not (self.framing and self.framing.mounting.turns)

    @property
    def _view_size(self) -> Size:
        return self.framing.view_size(self.size) if self.framing else self.size

    def _place(self, view: np.ndarray) -> np.ndarray:
        return self.framing.place(view, self.size) if self.framing else view

    def _export(self, values: Tensor, where_blind: float) -> np.ndarray:
        """From the working size to the camera's own pixels."""
        if self._shrinks:
            values = values.flatten()[self._worst_pixels]
        # A copy, so that a caller who edits one array does not change those made later.
        whole = self._place(resize_labels(values.numpy().copy(), self._view_size))
        if self.blind is not None:
            whole[self.blind] = where_blind
        return whole
