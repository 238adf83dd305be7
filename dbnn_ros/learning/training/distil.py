"""Lets a smaller network learn from a bundle: from its labels, or from all that it says of each crop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import torch
from torch import Tensor

from dbnn_ros.data.recordings.frames import Frame, Listener, Source
from dbnn_ros.images.pictures import encode
from dbnn_ros.io.model import trained_network
from dbnn_ros.io.store import Bundle
from dbnn_ros.model.networks.dinov2 import TOKEN_WIDTH, DinoSegmenter
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.util.classes import VOID, Classes
from dbnn_ros.util.errors import SettingError

LEAST_CONFIDENCE = 0.7
"""A teacher's labels under this confidence become void."""


def model_labelled(source: Source, teacher: Segmenter) -> Source:
    """Frames with no labels get the teacher's, which are void where it is uncertain."""
    stored: dict[int, bytes] = {}

    def labels(frame: Frame) -> np.ndarray:
        if frame.index not in stored:
            teacher.reset()
            p = teacher.step(frame.rgb())
            unsure = (p.mask == p.unknown_id) | (p.confidence < LEAST_CONFIDENCE)
            stored[frame.index] = encode(np.where(unsure, np.uint8(VOID), p.labels), ".png")
        return np.asarray(cv2.imdecode(np.frombuffer(stored[frame.index], np.uint8), cv2.IMREAD_UNCHANGED))

    def read(listener: Listener) -> Iterator[Frame]:
        return (
            replace(frame, labels=frame.labels or partial(labels, frame)) for frame in source.read(listener)
        )

    return replace(source, read=read)


class BundleTeacher:
    """A DINOv2 bundle that sees the very crops that the student sees, with their shadows and pasted objects.

    Its answers fill in what the labels leave void, or name only as a set of classes.
    """

    features = TOKEN_WIDTH

    def __init__(self, bundle: Bundle, classes: Classes, device: torch.device) -> None:
        manifest = bundle.manifest
        if manifest.network.get("name") != "dinov2" or not manifest.novelty or manifest.novelty.compared:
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
        return {"answers": self.network.decode(images, tokens), "features": tokens[:, -self.features :]}
