"""One camera's health. It outlives the stream: a gap in the stamps does not clean a lens."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch import nn

from dbnn_ros.health.lens import LENS_FAULTS, lens_fault, noisy_part
from dbnn_ros.health.obstruction import Obstruction
from dbnn_ros.health.soiling import soiled_part, soiling_logits
from dbnn_ros.health.stillness import FROZEN, Stillness
from dbnn_ros.settings import Settings

_CLEAN = np.zeros((2, 1, 1), np.float32)


class CameraHealth:
    """The slow search for a part of the picture that stays still runs on one frame in ``every``."""

    def __init__(self, soiling_network: nn.Module, every: int = 1) -> None:
        self._network = soiling_network
        self.stillness, self._obstruction = Stillness(), Obstruction()
        self._every, self._frames = every, 0
        self._noisy: np.ndarray | None = None
        self._soiling = _CLEAN

    def check(
        self,
        view: np.ndarray,
        rgb: np.ndarray,
        small: np.ndarray,
        body: np.ndarray | None,
        settings: Settings,
    ) -> tuple[str, str] | None:
        """The state and cause of a fault of the whole picture, if it has one.

        ``view`` is the camera's own picture, and ``rgb`` the same at the network's size.
        """
        self.stillness.update(rgb, small)
        if state := lens_fault(rgb, settings.min_contrast, body):
            return state, LENS_FAULTS[state]
        if self.stillness.frozen and settings.frozen_picture == "error":
            return "frozen", FROZEN
        if settings.min_contrast:
            self._noisy = noisy_part(view, small, body)
            self._soiling = soiling_logits(self._network, rgb, body) if settings.lens_network else _CLEAN
            if self._frames % self._every == 0:
                self._obstruction.update(small, body)
            self._frames += 1
        return None

    def hidden(self, safe: Callable[[], np.ndarray]) -> np.ndarray | None:
        """Where the last picture is covered or only noise. ``safe`` gives where the network sees a safe
        class."""
        covered, noisy = self._obstruction.hidden(soiled_part(self._soiling, safe), safe), self._noisy
        return covered if noisy is None else noisy if covered is None else covered | noisy
