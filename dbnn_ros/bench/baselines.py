"""The ordinary segmentation nodes that the benchmark compares against. None has novelty or uncertainty."""

from __future__ import annotations

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from dbnn_ros.engine import Engine
from dbnn_ros.images.resize import Size, resize_labels, resize_picture, size_of
from dbnn_ros.io.model import trained_network
from dbnn_ros.io.store import Bundle
from dbnn_ros.model.networks.graph import LOGITS
from dbnn_ros.stream.kernels.compiled import kernels_for


class EagerNode:
    """What is written first: the network as it was trained, then upsample, softmax and max."""

    def __init__(self, bundle: Bundle, size: Size, device: torch.device) -> None:
        self._input = bundle.manifest.input
        self._network, self._size, self._device = trained_network(bundle).to(device), size, device

    @torch.inference_mode()
    def __call__(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels = torch.from_numpy(cv2.resize(rgb, self._size)).to(self._device)
        logits = self._network(self._input.normalise(pixels[None]))
        logits = F.interpolate(logits, rgb.shape[:2], mode="bilinear")
        confidence, labels = logits[0].softmax(dim=0).max(dim=0)
        return labels.to(torch.uint8).cpu().numpy(), confidence.cpu().numpy()


class TunedNode:
    """The strongest plain node on a backend: our resizing, runtime set-up and kernels, around one pass."""

    def __init__(self, engine: Engine) -> None:
        self._backend, self._size = engine.backend, engine.size
        self._prepared = self._backend.prepare(engine.input.probe_frame())

    @torch.no_grad()
    def __call__(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = self._backend.forward(self._backend.prepare(resize_picture(rgb, self._size)), None)[LOGITS]
        size = size_of(rgb)
        smaller = min(size[0], self._size[0]), min(size[1], self._size[1])
        detail = kernels_for(logits).expand(logits, 1.0, (), smaller)
        labels, confidence = detail.labels.cpu().numpy(), detail.confidence.cpu().numpy()
        return resize_labels(labels, size), resize_labels(confidence, size)

    def bare_pass(self, _: np.ndarray) -> None:
        """The network alone, on an input that is ready."""
        self._backend.forward(self._prepared, None)
