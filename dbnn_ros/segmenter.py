"""The one step that the node, the commands and the benchmarks call."""

from __future__ import annotations

import math
import os
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.engine import Engine
from dbnn_ros.errors import FrameError, SettingError, did_you_mean
from dbnn_ros.io.classes import Classes
from dbnn_ros.io.codec import check_size
from dbnn_ros.io.manifest import Manifest
from dbnn_ros.io.model import load_model
from dbnn_ros.io.resize import Size, resize_picture, size_of
from dbnn_ros.posterior.sources import WeightSource
from dbnn_ros.prediction import Policy, Prediction
from dbnn_ros.settings import BAYESIAN_METHODS, POLICY_SETTINGS, Settings
from dbnn_ros.stream.lens import lens_fault
from dbnn_ros.stream.methods import Method, make_method
from dbnn_ros.stream.mixture import Mixture

_THUMBNAIL = (30, 22)
_LENS_FAULTS = {
    "covered": "the picture has no detail; is the lens covered?",
    "saturated": "the picture is almost all white; is the camera dazzled?",
}


class Segmenter:
    """Segments one camera's stream. Use it, and its forks, from one thread at a time.

    >>> segmenter = Segmenter.load()
    >>> prediction = segmenter.step(rgb, stamp=0.0)
    """

    def __init__(self, engine: Engine, settings: Settings) -> None:
        if settings.method in BAYESIAN_METHODS and not engine.weights.size:
            raise SettingError(f"{settings.method} needs a weight set; load the Segmenter with that method")
        self.engine, self.settings = engine, settings
        self.policy = make_policy(engine.bundle.manifest, settings)
        self._passes = 0
        self.reset()

    @classmethod
    def load(
        cls,
        bundle: str | os.PathLike[str] | None = None,
        *,
        method: str = "dbnn",
        preset: str | None = None,
        backend: str = "auto",
        device: str = "auto",
        seed: int = 0,
        weight_source: WeightSource | None = None,
        **settings: Any,
    ) -> Segmenter:
        """Open a bundle, or the default one, and draw the weight set.

        ``settings`` are the fields of ``Settings``. A ``weight_source`` replaces the bundle's.
        """
        if backend != "auto":
            settings["backend"] = backend
        chosen = Settings.create(preset, method=method, device=device, seed=seed, **settings)
        model = load_model(bundle)
        make_policy(model.bundle.manifest, chosen)  # Refuses a wrong class before the slow part.
        return cls(Engine.start(model, chosen, weight_source), chosen)

    @property
    def classes(self) -> Classes:
        return self.engine.bundle.manifest.classes

    def fork(self, **changes: Any) -> Segmenter:
        """Another Segmenter on the same weight set, with its own state.

        It may have another ``method``, and other live settings.
        """
        return Segmenter(self.engine, self._changed(changes, also="method"))

    def configure(self, **changes: Any) -> None:
        """Change live settings: all, or on an error none. Those of the stream reset its state."""
        settings = self._changed(changes)
        self.policy = make_policy(self.engine.bundle.manifest, settings)
        before, self.settings = self.settings, settings
        if any(getattr(before, n) != getattr(settings, n) for n in set(changes) - POLICY_SETTINGS):
            self.reset()

    def _changed(self, changes: dict[str, Any], also: str = "") -> Settings:
        settings = self.settings.changed(**changes)
        for name in changes:
            fixed = not Settings.rules()[name].live and name != also
            if fixed and getattr(settings, name) != getattr(self.settings, name):
                raise SettingError(f"{name} cannot change once the model is loaded")
        return settings

    def reset(self) -> None:
        """Forget the stream. What follows is what a new Segmenter would give."""
        self._method: Method | None = None
        self._stamp: float | None = None
        self._size: Size | None = None
        self._last = np.empty(0, np.uint8)
        self._repeats = 0
        self._behind = False

    def skip(self, stamp: float | None) -> None:
        """Note a frame that went by unused, so that being busy is not taken for a camera's gap.

        If the next step needs a burst, and no reset comes first, it is a short one.
        """
        self._behind = self._method is not None
        self._advance(stamp)

    def _advance(self, stamp: float | None) -> None:
        if stamp is None:
            return
        if not isinstance(stamp, Real) or not math.isfinite(stamp):
            raise FrameError(f"the stamp must be a finite number of seconds, not {stamp!r}")
        # The margin absorbs the rounding of stamps that count from 1970.
        if self._stamp is not None and not 0 <= stamp - self._stamp <= self.settings.max_gap + 1e-6:
            self.reset()
        self._stamp = stamp

    def step(self, rgb: np.ndarray, stamp: float | None = None) -> Prediction:
        """Segment the next frame: uint8 H×W×3 of any size, taken at ``stamp`` seconds.

        The state resets when the size changes or the stamps jump. A frame that cannot be
        trusted gives a Prediction that knows nothing, and whose ``state`` says why.
        """
        size = _check_frame(rgb)
        if size != self._size:
            self.reset()
        self._advance(stamp)
        behind, self._behind = self._behind, False
        self._size, self._passes = size, 0
        frame = resize_picture(
            np.array(rgb, order="C") if size == self.engine.size else rgb, self.engine.size
        )
        self._repeats = self._repeats + 1 if np.array_equal(frame, self._last) else 0
        self._last = frame

        if state := lens_fault(frame, self.settings.min_contrast):
            return self._fault(state, _LENS_FAULTS[state], size)
        try:
            mixture = self._fuse(frame, behind)
            finite = math.isfinite(mixture.logits.sum() + mixture.epistemic.sum())
        except Exception as error:  # Out of memory, a lost GPU, or anything in the user's model.
            return self.failure(error, size)
        if not finite:
            return self._fault("nan", "the network gave NaN or infinite values", size)
        working = (min(size[0], self.engine.size[0]), min(size[1], self.engine.size[1]))
        return Prediction(mixture, self.policy, size, working, self._passes, repeats=self._repeats)

    @torch.no_grad()
    def _fuse(self, frame: np.ndarray, behind: bool) -> Mixture:
        backend = self.engine.backend
        prepared: list[Any] = []

        def forward(sample: int | None) -> Tensor:
            if not prepared:
                prepared.append(backend.prepare(frame))
            self._passes += 1
            return backend.forward(prepared[0], sample)

        # Scaled so that distances between thumbnails are about those between whole frames.
        small = resize_picture(frame, _THUMBNAIL)
        thumbnail = torch.from_numpy(small * np.float32((frame.size / small.size) ** 0.5 / 255))
        self._method = self._method or make_method(self.engine.weights, self.settings)
        return self._method.step(frame, thumbnail.to(backend.device), forward, behind)

    def failure(self, error: Exception, size: Size) -> Prediction:
        """The result for a frame on which ``error`` was raised. The stream starts afresh after it."""
        return self._fault("failed", f"inference failed: {type(error).__name__}: {error}"[:300], size)

    def _fault(self, state: str, detail: str, size: Size) -> Prediction:
        self._method = None
        fault = Prediction.fault(state, detail, len(self.classes), size, self._passes)
        return replace(fault, repeats=self._repeats)


def make_policy(manifest: Manifest, settings: Settings) -> Policy:
    """The bundle's calibration under the user's overrides."""
    calibration, classes = manifest.calibration, manifest.classes
    for name in settings.safe_classes:
        if classes.find(name) is None:
            hint = did_you_mean(name, classes.names) or f"; it has {', '.join(classes.names)}"
            raise SettingError(f"safe_classes: the model has no class '{name}'{hint}")
    safe = {classes.find(name) for name in settings.safe_classes or ("road",)}
    return Policy(
        settings.temperature or calibration.temperatures.get(settings.method, 1.0),
        calibration.min_confidence if settings.min_confidence < 0 else settings.min_confidence,
        calibration.max_epistemic if settings.max_epistemic < 0 else settings.max_epistemic,
        0.0 if settings.method == "dnn" else settings.min_support,
        tuple(sorted(index for index in safe if index is not None)),
    )


def _check_frame(rgb: object) -> Size:
    if not isinstance(rgb, np.ndarray):
        raise FrameError(f"a frame must be a uint8 H×W×3 NumPy array, not a {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise FrameError(f"a frame must be uint8 H×W×3 (RGB), not {rgb.dtype} of shape {rgb.shape}")
    check_size(*size_of(rgb))
    return size_of(rgb)
