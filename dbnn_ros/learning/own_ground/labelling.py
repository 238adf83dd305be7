"""Turns geometry's hints into labels. Level ground that looks unlike the driven path is a verge."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from dbnn_ros.data.recordings.label_map import LabelSets
from dbnn_ros.images.resize import size_of
from dbnn_ros.learning.own_ground.gather import Lesson
from dbnn_ros.linear_head.hints import DRIVEN, LEVEL, NOTHING, OFF_GROUND, OVERHEAD
from dbnn_ros.util.classes import VERGE, VOID, Classes
from dbnn_ros.util.progress import progress

Tokens = Callable[[np.ndarray], torch.Tensor]
"""The backbone's map of a picture."""

_OWN, _VERGE_COLOUR = Classes.named(("other", "ground"), ((150, 60, 60), (60, 190, 110))), (200, 190, 60)
_LEAST_TOKENS, _MOST_TOKENS = 60, 3000
_LEAST_VERGE = 0.05
"""The share of the level ground that must look undriven for that to become a class."""
_ALIKE, _UNLIKE = 0.12, 0.2
"""How much lower than is usual among driven patches a patch's likeness to them may be, and must be."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """The classes to learn, the ids of the safe ones, and the sets of classes that labels stand for."""

    classes: Classes
    safe: tuple[int, ...]
    sets: LabelSets

    @classmethod
    def of(cls, classes: Classes, safe: Sequence[int]) -> Task:
        return cls(classes, tuple(safe), LabelSets(len(classes)))


def label(lessons: Sequence[Lesson], task: Task | None, tokens: Tokens) -> Task:
    """Give one source's lessons labels. With no ``task``, the classes are other, ground and perhaps verge."""
    task = task or Task.of(_OWN, (1,))
    hinted = [(lesson, lesson.hints) for lesson in lessons if lesson.hints is not None]
    if not hinted:
        return task
    gaps = _unlikeness(hinted, tokens)
    level = sum(np.count_nonzero(hints == LEVEL) for _, hints in hinted)
    undriven = sum(
        np.count_nonzero((hints == LEVEL) & (gap > _UNLIKE))
        for (_, hints), gap in zip(hinted, gaps, strict=False)
    )
    has_verge, (names, colours) = undriven > _LEAST_VERGE * level, astuple(task.classes)
    if has_verge and task.classes.find(VERGE) is None:
        task = Task.of(Classes.named((*names, VERGE), (*colours, _VERGE_COLOUR)), (*task.safe, len(names)))
    verge = task.classes.find(VERGE)
    ground = task.sets.id_of([index for index in task.safe if index != verge] or task.safe)
    other = task.sets.id_of([index for index in range(len(task.classes)) if index not in task.safe])
    if hinted and not level:
        _log.warning(
            "with the path alone, it learns that ground like the driven one is safe, and that whatever looks "
            "unlike it is not. It cannot learn that something which looks like that ground stands up or "
            "drops; add depth, lidar or a few labelled frames for that"
        )
    for number, (lesson, hints) in enumerate(hinted):
        ids = lesson.labels = np.full(hints.shape, VOID, np.uint8)
        ids[(hints == OFF_GROUND) | (hints == OVERHEAD)], ids[hints == DRIVEN] = other, ground
        ids[hints == LEVEL] = ground
        if has_verge:  # That nobody drove there does not make it forbidden.
            ids[(hints == LEVEL) & (gaps[number] > _ALIKE)] = task.sets.id_of(task.safe)
            ids[(hints == LEVEL) & (gaps[number] > _UNLIKE)] = verge if verge in task.safe else VOID
        if gaps and not level:
            ids[(hints == NOTHING) & (gaps[number] > _UNLIKE)] = other
    return task


@torch.no_grad()
def _unlikeness(hinted: Sequence[tuple[Lesson, np.ndarray]], encode: Tokens) -> list[np.ndarray]:
    """For each pixel, how much less it resembles the driven ground than that resembles itself in other
    frames, by the cosine of DINOv2's features. Empty where too little of the path is in view.
    """
    if not any((hints == DRIVEN).any() for _, hints in hinted):
        return []
    size = size_of(hinted[0][0].rgb)
    maps, driven, origins = [], [], []
    for number, (lesson, hints) in enumerate(progress(hinted, "compare", len(hinted))):
        tokens = F.normalize(encode(lesson.rgb), dim=0).cpu()
        grid = (tokens.size(2), tokens.size(1))
        share = cv2.resize((hints == DRIVEN).astype(np.float32), grid, interpolation=cv2.INTER_AREA)
        maps.append(tokens.half())
        driven.append(tokens[:, torch.from_numpy(share > 0.6)].T)
        origins += [number] * len(driven[-1])
    if len(origins) < _LEAST_TOKENS:
        return []
    stride = len(origins) // _MOST_TOKENS + 1
    bank, origin = torch.cat(driven)[::stride], torch.tensor(origins[::stride])
    apart = (origin[:, None] - origin).abs() > len(hinted) / 10
    usual = float((bank @ bank.T * apart).amax(dim=1).median())
    likeness = ((bank @ tokens.float().flatten(1)).amax(dim=0).view(tokens.shape[1:]) for tokens in maps)
    return [cv2.resize(usual - values.numpy(), size).astype(np.float16) for values in likeness]
