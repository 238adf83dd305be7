"""The result for one frame."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.images.mounting import Framing
from dbnn_ros.images.resize import Size, resize_labels, resize_mask
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.mixture import Mixture, Rendered
from dbnn_ros.stream.pixel_maps import IMAGES, PixelMaps, where_blind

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
    """The scene's uncertainty over the last few frames, as a multiple of the in-distribution baseline."""
    frozen: bool = False
    """Whether the picture has stopped changing, but for noise."""
    _shared: list[PixelMaps] = field(default_factory=list)
    """What a resized copy need not compute again."""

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
        return self if size == self.size else replace(self, size=size, _shared=[self.maps])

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
    def maps(self) -> PixelMaps:
        """The same maps as tensors at ``working_size``, in the network's view of the picture."""
        for maps in self._shared:
            if maps.mixture is self.mixture and (maps.policy, maps.size) == (self.policy, self.working_size):
                return maps
        return PixelMaps(self.mixture, self.policy, self.working_size)

    @cached_property
    def labels(self) -> np.ndarray:
        """Class ids, uint8 H×W."""
        return self._map("labels")

    @cached_property
    def confidence(self) -> np.ndarray:
        """The calibrated probability of each label, float32 H×W."""
        return self._map("confidence")

    @cached_property
    def probabilities(self) -> np.ndarray:
        """Calibrated, float32 C×H×W."""
        planes = self.maps.expand(self.working_size, with_probabilities=True).probabilities
        assert planes is not None
        if self.size == self.working_size and self._is_whole:
            return planes.numpy()
        return np.stack([self.export(plane, 1 / len(planes)) for plane in planes])

    @cached_property
    def entropy(self) -> np.ndarray:
        """Total uncertainty: the entropy of ``probabilities`` in nats, float32 H×W."""
        return self._map("entropy")

    @cached_property
    def epistemic(self) -> np.ndarray:
        """The part of it that is disagreement between samples, in nats, float32 H×W."""
        return self._map("epistemic")

    @cached_property
    def support(self) -> np.ndarray:
        """The effective number of samples behind each pixel, float32 H×W."""
        return self._map("support")

    @cached_property
    def novelty(self) -> np.ndarray | None:
        """How surely each pixel belongs to none of the classes, float32 H×W from 0 to 1.

        None if the bundle has no novelty model.
        """
        return self._map("novelty") if NOVELTY in self.mixture.scores else None

    @cached_property
    def mask(self) -> np.ndarray:
        """``labels``, with ``unknown_id`` where a pixel is novel or too uncertain."""
        return self._map("mask")

    @cached_property
    def mask_confidence(self) -> np.ndarray:
        """``confidence``, but 1 where the mask is unknown: that much is certain."""
        return self._map("mask_confidence")

    @cached_property
    def hazard(self) -> np.ndarray:
        """The probability of no safe class, and 1 where the mask is unknown, float32 H×W."""
        return self._map("hazard")

    def image(self, name: str) -> np.ndarray:
        """One of those maps as the node publishes it: a probability as a byte, and the others as they are."""
        if (made := self._downloaded(name)) is not None:
            return made
        values = getattr(self, name)
        return cv2.convertScaleAbs(values, alpha=255) if IMAGES[name] else values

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
        if self._rendered and self.obstructed is None:
            means = dict(self._rendered.summary)
        else:
            scene = ~self._coarse(self.framing.body if self.framing else None)
            values = self.maps.summary(scene, self._coarse(self.obstructed)).tolist()
            means = dict(zip(PixelMaps.statistics(NOVELTY in self.mixture.scores), values, strict=True))
        if self._shrinks or self.policy.min_safety:  # Either makes more of the mask unknown than that.
            means["unknown_share"] = self.mean(self.mask == self.unknown_id)
        return means

    def _coarse(self, mask: np.ndarray | None) -> Tensor:
        """A boolean map of the view, on the mixture's grid."""
        like = self.mixture.epistemic
        if mask is None:
            return torch.zeros_like(like, dtype=torch.bool)
        return torch.from_numpy(resize_mask(mask, (like.shape[1], like.shape[0])))

    @property
    def _rendered(self) -> Rendered | None:
        """What a GPU made with the mixture, if that holds for this result."""
        made = self.mixture.rendered
        return made if made and made.policy == self.policy else None

    def _downloaded(self, name: str) -> np.ndarray | None:
        """An image as it is published, if the GPU sent it. If not, it will with the next frame."""
        if not self._rendered or self._shrinks:
            return None
        self._rendered.wanted.add(name)
        values, blind = self._rendered.images.get(name), where_blind(name, self.unknown_id)
        return None if values is None else self.export(values, 255 * blind if IMAGES[name] else blind)

    def _map(self, name: str) -> np.ndarray:
        if IMAGES.get(name) is False and (made := self._downloaded(name)) is not None:
            return made
        values, blind = getattr(self.maps, name), where_blind(name, self.unknown_id)
        return self.export(values if self.state == "ok" else torch.full_like(values, blind), blind)

    @cached_property
    def _worst_pixels(self) -> Tensor:
        # Between equal hazards, unknown comes first and then the rarer class.
        labels = self.maps.labels.long()
        commonness = torch.bincount(labels.flatten())[labels] / labels.numel()
        rank = self.maps.hazard + self.maps.unknown - 0.01 * commonness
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

    def export(self, values: Tensor, where_blind: float) -> np.ndarray:
        """One of ``maps``, or a tensor like them, in the camera's own pixels."""
        if self._shrinks:
            values = values.flatten()[self._worst_pixels]
        # A copy, so that a caller who edits one array does not change those made later.
        whole = resize_labels(small := values.numpy(), self._view_size)
        whole = self._place(whole.copy() if whole is small else whole)
        if self.blind is not None:
            whole[self.blind] = where_blind
        return whole
