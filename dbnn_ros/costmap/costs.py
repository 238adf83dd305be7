"""What each pixel says about driving over it, and how surely."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch

from dbnn_ros.prediction import Prediction
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.stream.unknown import GUESSED
from dbnn_ros.util.classes import VERGE, Classes

FREE, LETHAL = 0, 100
"""Costs between these are graded. A LETHAL pixel lies flat, so the ground behind it is seen."""
SUSPECT = 90
"""The cost of what may be an obstacle, until more frames decide."""
UPRIGHT = 101
"""Lethal, and hides what is behind it."""
HIDDEN, UNSEEN = 254, 255
"""Behind an obstacle or something on the lens; outside the picture or behind the robot's body."""
SURE = 204
"""The sureness, of 255, from which a label is no mere suspicion."""

_DOUBT = 50
_LEAST_NOVELTY = 0.15
"""Under this, novelty is doubt and no evidence of an obstacle, whatever the threshold for ``unknown``."""
_SURE_LOGIT = 2.2
"""Odds of 9 to 1 past a threshold are as sure as one frame can be, since a network's errors repeat."""
_USUALLY_FLAT = ("pavement", "sidewalk", "terrain", "grass", "verge")
_VEHICLES = ("car", "truck", "bus", "van", "trailer", "vehicle")
_PEOPLE = ("pedestrian", "person", "people", "human", "child", "bicyclist", "cyclist", "rider")
_FIXED = (
    *("building", "wall", "fence", "pole", "sign", "traffic sign", "traffic light", "sky"),
    *("tree", "vegetation", *_USUALLY_FLAT),
)


@dataclass(frozen=True)
class PixelEvidence:
    """Maps of the camera's picture. ``sureness`` (0 to 255) is how far each pixel's probability lies from
    the threshold, on either side. ``novel`` is true where novelty speaks against the pixel, and neither a
    sure label nor unsafe ground does.
    """

    costs: np.ndarray
    sureness: np.ndarray
    labels: np.ndarray
    novel: np.ndarray


@dataclass(frozen=True)
class CostTable:
    """``by_class`` has the cost of each of 256 ids, and the three flags say what each id is.

    Evidence of a class counts ``urgency`` times, which is twice for people, whom it is worst to miss.
    ``doubt`` is the cost of ground that is probably safe but ``unknown``.
    """

    names: tuple[str, ...]
    by_class: np.ndarray
    overhangs: np.ndarray
    may_be_person: np.ndarray
    is_fixed: np.ndarray
    urgency: np.ndarray
    doubt: int

    @classmethod
    @lru_cache(maxsize=8)
    def of(cls, classes: Classes, safe: tuple[int, ...], settings: GeometrySettings) -> CostTable:
        def named(setting: str, usual: tuple[str, ...]) -> list[int]:
            """The classes in a setting, or if it is empty, those of the usual ones that the model has."""
            names = getattr(settings, setting, ()) or [n for n in usual if classes.find(n) is not None]
            return list(classes.ids(names, setting))

        costs, doubt = np.full(256, UPRIGHT, np.uint8), _DOUBT
        costs[named("flat_classes", _USUALLY_FLAT)] = LETHAL
        costs[list(safe)] = FREE
        if (verge := classes.find(VERGE)) in safe:
            costs[verge] = _DOUBT
        for entry in settings.class_costs:
            name, _, cost = entry.rpartition("=")
            if name.strip().lower() == classes.mask_names[-1].lower():
                doubt = int(cost)
            else:
                costs[classes.ids([name], "class_costs")] = int(cost)
        people = named("", _PEOPLE)
        # A model with no class for people gives them any other.
        ids = named("overhanging_classes", _VEHICLES), people, named("fixed_classes", _FIXED * bool(people))
        overhangs, is_person, is_fixed = (np.isin(np.arange(256), some) for some in ids)
        return cls(
            tuple(classes.names), costs, overhangs, is_person | (not people), is_fixed, 1 + is_person, doubt
        )

    def evidence(self, p: Prediction) -> PixelEvidence:
        """Improbable ground and novelty are evidence of an obstacle. Other doubt only raises the cost."""
        maps, threshold = p.maps, max(p.policy.min_safety, 0.5)
        labels, passable = maps.labels.numpy(), maps.detail.safe.numpy()
        graded = (self.by_class > FREE) & (self.by_class < LETHAL)
        graded[list(p.policy.safe)] = False
        if graded.any():
            passable = passable + maps.confidence.numpy() * graded[labels]
        byte = cv2.convertScaleAbs(passable, alpha=255)
        blocked = byte <= min(255 * threshold, 254)
        costs, sureness = cv2.LUT(labels, self.by_class), cv2.LUT(byte, _sureness_table(threshold))
        disagrees = blocked != (costs >= LETHAL)  # The label is only the likeliest single class.
        costs[disagrees] = LETHAL * blocked[disagrees]
        novelty = None if maps.novelty is None else maps.novelty.numpy()
        doubted = maps.doubtful.numpy() & ~blocked
        if novelty is not None and p.policy.max_novelty < _LEAST_NOVELTY:
            doubted |= (novelty > p.policy.max_novelty) & ~blocked
        if doubted.any():
            costs[doubted] = np.maximum(costs[doubted], self.doubt)
            sureness[doubted] = 255 if self.doubt == LETHAL else sureness[doubted] // 2
        novel = np.zeros_like(blocked)
        if novelty is not None:
            level = max(p.policy.max_novelty, _LEAST_NOVELTY)
            at = np.flatnonzero(novelty > level)
            before = costs.ravel()[at]
            by_label = sureness.ravel()[at] * (before == UPRIGHT)
            sureness.ravel()[at] = np.maximum(_sureness(novelty.ravel()[at], level), by_label)
            novel.ravel()[at], costs.ravel()[at] = (by_label < SURE) & (before != LETHAL), UPRIGHT
        if p.mixture.support.min() < GUESSED:
            costs[maps.support.numpy() < GUESSED] = HIDDEN

        def placed(values: np.ndarray, where_blind: int) -> np.ndarray:
            return p.export(torch.from_numpy(values), where_blind)

        costs = placed(costs, HIDDEN)
        if p.outside is not None:
            costs[p.outside] = UNSEEN
        return PixelEvidence(costs, placed(sureness, 0), p.labels, placed(novel.view(np.uint8), 0))


def _sureness(probability: np.ndarray, threshold: float) -> np.ndarray:
    clipped, level = probability.clip(1e-6, 1 - 1e-6), min(max(threshold, 1e-4), 1 - 1e-4)
    past = np.abs(np.log(clipped / (1 - clipped) * ((1 - level) / level)))
    return np.asarray(255 * np.minimum(past / _SURE_LOGIT, 1), np.uint8)


@lru_cache(maxsize=4)
def _sureness_table(threshold: float) -> np.ndarray:
    return _sureness(np.arange(256) / 255, threshold)
