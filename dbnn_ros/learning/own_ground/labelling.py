"""Turns geometry's hints into labels. Ground that looks unlike any that was driven on is set apart."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from dbnn_ros.data.recordings.label_map import LabelSets
from dbnn_ros.images.resize import size_of
from dbnn_ros.io.backbone import backbone_weights
from dbnn_ros.learning.own_ground.gather import Lesson
from dbnn_ros.learning.own_ground.hints import DRIVEN, LEVEL, NOTHING, OFF_GROUND, OVERHEAD
from dbnn_ros.model.networks.dinov2 import DinoSegmenter
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.util.classes import VOID, Classes
from dbnn_ros.util.progress import progress

_OWN = Classes.named(("other", "ground", "verge"), ((150, 60, 60), (60, 190, 110), (200, 190, 60)))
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


def label(lessons: Sequence[Lesson], task: Task | None, device: torch.device) -> Task:
    """Give every lesson labels. With no ``task``, the classes are other, ground and perhaps verge."""
    hinted = [(lesson, lesson.hints) for lesson in lessons if lesson.hints is not None]
    gaps = _unlikeness(hinted, device)
    level = sum(np.count_nonzero(hints == LEVEL) for _, hints in hinted)
    undriven = sum(
        np.count_nonzero((hints == LEVEL) & (gap > _UNLIKE))
        for (_, hints), gap in zip(hinted, gaps, strict=False)
    )
    has_verge = undriven > _LEAST_VERGE * level
    if own := task is None:
        count = 3 if has_verge else 2
        task = Task(Classes.named(_OWN.names[:count], _OWN.colours[:count]), (1,), LabelSets(count))
    assert task is not None
    unsafe = tuple(index for index in range(len(task.classes)) if index not in task.safe)
    ground, other = task.sets.id_of(task.safe), 0 if own else task.sets.id_of(unsafe)
    if hinted and not level:
        _log.warning(
            "with the path alone, it learns that ground like the driven one is safe, and that whatever looks "
            "unlike it is not. It cannot learn that something which looks like that ground stands up or "
            "drops; add depth, lidar or a few labelled frames for that"
        )
    for number, (lesson, hints) in enumerate(hinted):
        ids = lesson.labels = np.full(hints.shape, VOID, np.uint8)
        ids[(hints == OFF_GROUND) | (hints == OVERHEAD)], ids[hints == DRIVEN] = other, ground
        if has_verge:
            flat = hints == LEVEL
            ids[flat] = task.sets.id_of((1, 2)) if own else VOID
            ids[flat & (gaps[number] < _ALIKE)] = ground
            ids[flat & (gaps[number] > _UNLIKE)] = 2 if own else other
        else:
            ids[hints == LEVEL] = ground
        if gaps and not level:
            ids[(hints == NOTHING) & (gaps[number] > _UNLIKE)] = other
    return task


@torch.no_grad()
def _unlikeness(hinted: Sequence[tuple[Lesson, np.ndarray]], device: torch.device) -> list[np.ndarray]:
    """For each pixel, how much less it resembles the driven ground than that resembles itself in other
    frames, by the cosine of DINOv2's features. Empty where too little of the path is in view.
    """
    if not any((hints == DRIVEN).any() for _, hints in hinted):
        return []
    network = DinoSegmenter(2, patch=28)
    network.load_state_dict(backbone_weights(), strict=False)
    backbone, size = network.backbone.to(device), size_of(hinted[0][0].rgb)
    maps, driven, origins = [], [], []
    for number, (lesson, hints) in enumerate(progress(hinted, "compare", len(hinted))):
        tokens = F.normalize(backbone(InputSpec(*size).tensor(lesson.rgb).to(device))[0], dim=0).cpu()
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
