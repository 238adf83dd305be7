"""Lets methods that take each frame in turn share the work on it."""

from __future__ import annotations

from typing import Any

import numpy as np

from dbnn_ros.backends.base import Backend
from dbnn_ros.model.networks.graph import Maps


class SharedFrame:
    """Prepares a frame once, however many ask. Under ONNX Runtime, that runs all layers with no posterior."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.name, self.device = backend, backend.name, backend.device
        self._rgb = np.empty(0, np.uint8)
        self._prepared: Any = None

    def prepare(self, rgb: np.ndarray) -> Any:
        if not np.array_equal(rgb, self._rgb):
            self._prepared, self._rgb = self._backend.prepare(rgb), rgb
        return self._prepared

    def forward(self, prepared: Any, sample: int | None) -> Maps:
        return self._backend.forward(prepared, sample)
