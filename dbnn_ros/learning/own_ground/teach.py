"""Turns one source's frames into information. Nothing is trained."""

from __future__ import annotations

import hashlib
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.data.synthetic.objects import paste_anomalies
from dbnn_ros.images.resize import resize_labels
from dbnn_ros.io.information import Information, triangle_of
from dbnn_ros.io.manifest import Taught
from dbnn_ros.io.model import trained_network
from dbnn_ros.learning.fitting.calibrate import fit_temperature
from dbnn_ros.learning.own_ground.gather import Lesson
from dbnn_ros.learning.own_ground.labelling import Task
from dbnn_ros.linear_head import head
from dbnn_ros.linear_head.knowledge import FRAMES_WORTH, THRESHOLDS, Knowledge
from dbnn_ros.model.networks.dinov2 import DinoSegmenter
from dbnn_ros.util.classes import ANOMALY, VOID
from dbnn_ros.util.progress import progress

_OBJECTS, _OBJECT_WEIGHT = 5, 3.0
"""Generated objects on a frame's mirror image, and how much each of their pixels counts."""
_PLAIN, _NOVEL = -3.3, 6.7
"""The targets of novelty's logit, from its threshold."""
_CHECKED_PIXELS = 15_000
_TEMPERATURES = 0.8, 1.1
"""The least and the most. Labels are often the easy pixels, and half a source teaches less than all of it."""


@dataclass(frozen=True)
class Check:
    """Per cent of one half of a source, as judged by a head that was taught nothing but the other half."""

    ground_flagged: float | None
    rest_called_safe: float | None


class Encoder:
    """The frozen network of what is known so far."""

    def __init__(self, known: Knowledge, device: torch.device) -> None:
        network = trained_network(known.bundle).model.to(device)
        assert isinstance(network, DinoSegmenter)
        self.known, self._network, self._device = known, network, device

    def _input(self, rgb: np.ndarray) -> Tensor:
        return self.known.bundle.manifest.input.tensor(rgb).to(self._device)

    def tokens(self, rgb: np.ndarray) -> Tensor:
        return self._network.backbone(self._input(rgb))[0]

    def features(self, rgb: np.ndarray) -> head.Features:
        tokens = self.tokens(rgb)
        fine = self._network.last_map(self._input(rgb), tokens[None])[0]
        return head.Features(tokens, torch.cat([fine, torch.ones_like(fine[:1])]))

    def belief(self, features: head.Features, classes: int) -> Tensor:
        """The logits so far. A class that is new has 0."""
        logits = features.fine.new_zeros(classes, *features.fine.shape[1:])
        if count := len(self.known.colours):
            logits[:count] = self._network.classify(features.fine[None, :-1], features.tokens[None])[0]
        return logits


def teach(name: str, lessons: Sequence[Lesson], task: Task, encoder: Encoder) -> tuple[Information, Check]:
    """Each frame is taught as it is, and mirrored with objects pasted on it."""
    min_safety, max_novelty = THRESHOLDS[encoder.known.base]
    allowed = torch.zeros(256, len(task.classes), dtype=torch.bool)
    for index, members in enumerate(task.sets.members):
        allowed[index, list(members)] = True
    matrices, vectors = [torch.zeros(())] * 2, [torch.zeros(())] * 2
    checked: list[list[tuple[Tensor, Tensor]]] = [[], []]
    for number, lesson in enumerate(progress(lessons, "learn", len(lessons))):
        assert lesson.labels is not None
        half, random = 2 * number // len(lessons), np.random.default_rng(zlib.crc32(lesson.rgb.tobytes()))
        mirrored, pasted = lesson.rgb[:, ::-1].copy(), lesson.labels[:, ::-1].copy()
        ground = max(task.safe, key=np.bincount(pasted.ravel(), minlength=256).item)
        paste_anomalies(random, mirrored, pasted, ground, (), _OBJECTS)
        for rgb, labels in ((mirrored, pasted), (lesson.rgb, lesson.labels)):
            features = encoder.features(rgb)
            height, width = features.fine.shape[1:]
            ids = torch.tensor(resize_labels(labels, (width, height))).long()
            right, is_novel = allowed[ids].permute(2, 0, 1), ids == ANOMALY
            # A label that stands for several classes is shared among them as the model would have it.
            scores = right.float()
            if right.sum(dim=0).max() > 1:
                scores *= encoder.belief(features, len(right)).cpu().masked_fill(~right, -1e4).softmax(dim=0)
            novelty = math.log(max_novelty / (1 - max_novelty)) + torch.where(is_novel, _NOVEL, _PLAIN)
            maps = (
                torch.where(is_novel, _OBJECT_WEIGHT, (ids != VOID).float()),
                torch.cat([scores, novelty[None]]),
            )
            matrix, vector = features.information(*(part.to(features.fine.device) for part in maps))
            matrices[half], vectors[half] = matrices[half] + matrix / 2, vectors[half] + vector / 2
        if len(known := (ids < ANOMALY).nonzero()):
            rows, columns = known[random.integers(len(known), size=_CHECKED_PIXELS // len(lessons))].T
            checked[half].append((features.at(rows, columns).cpu(), allowed[ids[rows, columns]]))
    origin = "given labels" if lessons[0].hints is None else "sensor-labelled"
    names, share = task.classes.names, min(FRAMES_WORTH / len(lessons), 1)
    safe = tuple(names[index] for index in task.safe)
    taught, check = (
        Taught(_identity(lessons, task), name, origin, len(lessons), names, safe),
        Check(None, None),
    )
    if all(checked):
        heads = [head.SCALE * head.solve(matrices[half], vectors[half][:-1]) for half in (1, 0)]
        logits = torch.cat([x @ heads[half].T for half in (0, 1) for x, _ in checked[half]])
        taught, check = _calibrated(
            taught, logits, torch.cat([y for _, y in checked[0] + checked[1]]), min_safety
        )
    matrix, vector = (share * (first + second) for first, second in (matrices, vectors))
    return Information(taught, triangle_of(matrix), vector.float()), check


def _calibrated(taught: Taught, logits: Tensor, right: Tensor, min_safety: float) -> tuple[Taught, Check]:
    """The temperature is that which best tells safe from unsafe. ``right`` has the classes of each label."""
    is_safe = torch.tensor([name in taught.safe for name in taught.classes])
    safe, unsafe = right[:, is_safe].any(dim=1), right[:, ~is_safe].any(dim=1)
    temperature = fit_temperature(logits, torch.where(is_safe, safe[:, None], unsafe[:, None]))[0]
    temperature = round(float(np.clip(temperature, *_TEMPERATURES)), 3)
    p = (logits / temperature).softmax(dim=1)
    flagged, impurity = p[:, is_safe].sum(dim=1) < min_safety, 1 - float(p.square().sum(dim=1).mean())
    errors = (100 * float(e.float().mean()) if len(e) else None for e in (flagged[~unsafe], ~flagged[~safe]))
    return replace(taught, temperature=temperature, impurity=round(impurity, 4)), Check(*errors)


def _identity(lessons: Sequence[Lesson], task: Task) -> str:
    """The same for the same pictures and labels, wherever they are stored and whatever their classes' ids."""
    digest, codes = hashlib.sha256(), np.arange(256, dtype=np.uint32)
    for index, members in enumerate(task.sets.members):
        codes[index] = zlib.crc32(repr(sorted(task.classes.names[member] for member in members)).encode())
    for lesson in lessons:
        digest.update(lesson.rgb.tobytes())
        digest.update((codes[lesson.labels] if lesson.hints is None else lesson.hints).tobytes())
    return digest.hexdigest()[:12]
