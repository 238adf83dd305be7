"""One frame's labels, prepared once for all the methods that are scored on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.images.resize import size_of
from dbnn_ros.util.classes import VOID
from dbnn_ros.util.errors import SourceError

SAFE, UNSAFE, NEITHER = 0, 1, 2
LEAST_OBJECT = 50
"""Pixels of one unsafe class that must hang together to count as an object."""


def check_label_size(name: str, truth: np.ndarray, picture: np.ndarray) -> None:
    if size_of(truth) != size_of(picture):
        raise SourceError(
            "frame {} is {}x{}, but its labels are {}x{}".format(name, *size_of(picture), *size_of(truth))
        )


@dataclass(frozen=True, eq=False)
class Truth:
    """``ids`` is uint8 H×W: a class or a group of them, the id ``classes`` for an obstacle, or VOID."""

    ids: np.ndarray
    classes: int
    grouping: Grouping
    safe: Sequence[int]
    sky: int | None = None
    """It is no evidence that a model finds hazards, so it has neither role."""

    @property
    def has_classes(self) -> bool:
        """A mask of obstacles against everything else says nothing about them."""
        return self.grouping.scores_classes(self.classes) or not self.grouping.has_obstacles(self.classes)

    @cached_property
    def of_classes(self) -> np.ndarray:
        """With obstacles as void, since no label is right for them."""
        if not self.grouping.has_obstacles(self.classes):
            return self.ids
        return np.where(self.ids == self.classes, np.uint8(VOID), self.ids)

    @cached_property
    def role_of(self) -> np.ndarray:
        """SAFE, UNSAFE or NEITHER for each of the 256 ids."""
        roles = np.full(256, NEITHER, np.uint8)
        for role, ids in enumerate(self.grouping.safe_and_unsafe(self.safe)):
            roles[[index for index in ids if self.grouping.groups[index] != (self.sky,)]] = role
        return roles

    @cached_property
    def roles(self) -> np.ndarray:
        return cv2.LUT(self.ids, self.role_of)

    @cached_property
    def objects(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A map of the unsafe regions, numbered from 1, and each number's class and area."""
        numbers, kinds = np.zeros(self.ids.shape, np.int32), [0]
        present = np.bincount(self.ids.ravel(), minlength=256) >= LEAST_OBJECT
        for kind in np.flatnonzero(present & (self.role_of == UNSAFE)):
            inside = (self.ids == kind).view(np.uint8)
            count, parts = cv2.connectedComponents(inside)
            cv2.add(parts, np.array([len(kinds) - 1.0]), numbers, inside)
            kinds += [int(kind)] * (count - 1)
        areas = np.bincount(numbers.ravel(), minlength=len(kinds))
        areas[0] = 0
        return numbers, np.array(kinds), areas

    def regrouped(
        self, labels: np.ndarray, confidence: np.ndarray, probabilities: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """A result in the labels' own terms, with the probabilities of each group summed, if there are
        any."""
        groups = {index: self.grouping.groups[index] for index in self.grouping.titles}
        if not groups:
            return labels, confidence, probabilities
        if probabilities is None:
            table = np.arange(256, dtype=np.uint8)
            for index, group in groups.items():
                table[list(group)] = index
            return table[labels], confidence, None
        summed = probabilities.copy()
        for index, group in groups.items():
            for member in set(group) - {index}:
                summed[index] += summed[member]
                summed[member] = 0
        known = labels < self.classes
        return np.where(known, summed.argmax(axis=0), labels), summed.max(axis=0).clip(max=1) * known, summed
