"""A teacher is a bundle on the DINOv2 backbone. It labels frames, and says what it sees in each crop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from dbnn_ros.data.recordings.frames import Frame, Listener, Source
from dbnn_ros.images.pictures import encode
from dbnn_ros.images.resize import resize_labels, resize_picture
from dbnn_ros.io.model import trained_network
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.own_ground.gather import Lesson
from dbnn_ros.learning.own_ground.labelling import Task
from dbnn_ros.learning.own_ground.teach import Encoder, teach
from dbnn_ros.linear_head.knowledge import Knowledge
from dbnn_ros.model.networks.dinov2 import TOKEN_WIDTH, DinoSegmenter
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.util.classes import VOID, Classes
from dbnn_ros.util.errors import SettingError

_MOST_FRAMES = 200
_LEAST_CONFIDENCE = 0.7
"""A teacher's labels under this confidence become void."""


def learn_teacher(frames: Sequence[Frame], task: Task, out: Path, device: torch.device) -> Bundle:
    """A linear head for the labelled frames, as ``dbnn learn`` would solve for."""
    known, lessons = Knowledge.of_objects(), []
    size = known.bundle.manifest.input.size
    for frame in frames[:: len(frames) // _MOST_FRAMES + 1]:
        assert frame.labels is not None
        rgb, labels = resize_picture(frame.rgb(), size), resize_labels(frame.labels(), size)
        lessons.append(Lesson(frame.name, rgb, labels, None))
    information = teach("teacher", lessons, task, Encoder(known, device))[0]
    colours = dict(zip(task.classes.names, task.classes.colours, strict=True))
    return known.plus([information], colours).write(out)


def model_labelled(sources: Sequence[Source], bundle: Bundle | None, settings: Settings) -> list[Source]:
    """Frames with no labels get the bundle's, which are void where it is uncertain."""
    if bundle is None:
        return list(sources)
    teacher = Segmenter.load(bundle.path, method="dnn", device=settings.device, threads=settings.threads)
    return [_labelled_by(teacher, source) for source in sources]


def _labelled_by(teacher: Segmenter, source: Source) -> Source:
    stored: dict[int, bytes] = {}

    def labels(frame: Frame) -> np.ndarray:
        if frame.index not in stored:
            teacher.reset()
            p = teacher.step(frame.rgb())
            unsure = (p.mask == p.unknown_id) | (p.confidence < _LEAST_CONFIDENCE)
            stored[frame.index] = encode(np.where(unsure, np.uint8(VOID), p.labels), ".png")
        return np.asarray(cv2.imdecode(np.frombuffer(stored[frame.index], np.uint8), cv2.IMREAD_UNCHANGED))

    def read(listener: Listener) -> Iterator[Frame]:
        for frame in source.read(listener):
            yield replace(frame, labels=frame.labels or partial(labels, frame))

    return replace(source, read=read)


class Teacher:
    """It sees the very crops that the student sees, with their shadows and pasted objects.

    Its ``answers`` fill in what the labels leave void, or name only as a set of classes. One that learnt
    from those same labels has nothing to add to them, and gives only its backbone's features.
    """

    def __init__(self, bundle: Bundle, classes: Classes, device: torch.device, answers: bool = True) -> None:
        self.bundle, self.answers, manifest = bundle, answers, bundle.manifest
        if not (manifest.has_dinov2 and manifest.novelty) or manifest.novelty.compared:
            raise SettingError(
                f"{bundle.path} cannot teach: that takes a bundle with the DINOv2 backbone and an anomaly "
                "head, such as large, or one from 'dbnn learn'"
            )
        if manifest.classes.names != classes.names:
            raise SettingError(
                f"{bundle.path} can teach only its own classes: {', '.join(manifest.classes.names)}"
            )
        network = trained_network(bundle).to(device).model
        assert isinstance(network, DinoSegmenter)
        # Novelty becomes one more channel of the heads, which read the same maps.
        for name, novelty in bundle.read(NOVELTY).items():
            own = network.get_parameter(name if "token" in name else name.replace("head", "classifier"))
            own.data = torch.cat([own, novelty.to(device)])
        self.network = network

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        tokens = self.network.backbone(images)
        answers = {"answers": self.network.decode(images, tokens)} if self.answers else {}
        return {"features": tokens[:, -TOKEN_WIDTH:], **answers}
