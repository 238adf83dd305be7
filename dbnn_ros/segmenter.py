"""One camera's frames to Predictions: camera health, flow, a pass and fusion."""

from __future__ import annotations

import logging
import math
import os
import traceback
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch

from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.engine import Engine
from dbnn_ros.health.lens import lens_fault
from dbnn_ros.health.monitor import CameraHealth
from dbnn_ros.images.codec import check_size
from dbnn_ros.images.mounting import Framing
from dbnn_ros.images.resize import Size, resize_picture, size_of
from dbnn_ros.io.model import load_model
from dbnn_ros.io.self_mask import read_mounting
from dbnn_ros.io.soiling import load_soiling_network
from dbnn_ros.linear_head.online import OnlineHead
from dbnn_ros.posterior.sources import WeightSource
from dbnn_ros.prediction import Prediction
from dbnn_ros.settings import MOUNTING_SETTINGS, POLICY_SETTINGS, Settings
from dbnn_ros.settings.specs import DEFAULT_METHOD, Fusion
from dbnn_ros.stream.context import FrameContext
from dbnn_ros.stream.device_step import DeviceStep
from dbnn_ros.stream.methods import Method, make_method
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.stream.unknown import scene_uncertainty
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.errors import FrameError, SettingError

_SCENE_RATE = 0.25
"""The weight of the newest frame in the scene's uncertainty, so that one odd sample raises no warning."""

_GPU_CHECK_EVERY = 3
"""Frames. The search for what stays still takes the host longer than a GPU takes for a whole step."""

_log = logging.getLogger(__name__)


class Segmenter:
    """Segments one camera's stream. Use it, and its forks, from one thread at a time.

    >>> segmenter = Segmenter.load()
    >>> prediction = segmenter.step(rgb, stamp=0.0)
    """

    def __init__(self, engine: Engine, settings: Settings) -> None:
        if settings.method_spec.bayesian and not engine.weight_index.size:
            raise SettingError(f"{settings.method} needs a weight set; load the Segmenter with that method")
        self.engine, self.settings = engine, settings
        self.policy = engine.bundle.manifest.policy(settings)
        self._mounting = read_mounting(settings)
        self.online = OnlineHead(engine.backend, engine.known, self.policy.safe) if engine.known else None
        """What it learns under ``learn_online``, which outlasts a reset."""
        self._reported: set[object] = set()
        self._device_step: DeviceStep | None = None
        self.reset()

    @classmethod
    def load(
        cls,
        bundle: str | os.PathLike[str] | None = None,
        *,
        method: str = DEFAULT_METHOD,
        preset: str | None = None,
        backend: str | None = None,
        device: str = "auto",
        seed: int = 0,
        weight_source: WeightSource | None = None,
        **settings: Any,
    ) -> Segmenter:
        """Open a bundle, or the default one, and draw the weight set.

        ``settings`` are the fields of ``Settings``. A ``weight_source`` replaces the bundle's. With no
        ``backend``, it is the preset's, or else auto.
        """
        if backend is not None:
            settings["backend"] = backend
        chosen = Settings.create(preset, method=method, device=device, seed=seed, **settings)
        model = load_model(bundle)
        model.bundle.manifest.policy(chosen)  # These two refuse a wrong class or mask before the slow part.
        read_mounting(chosen)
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
        changed = {name for name in changes if getattr(settings, name) != getattr(self.settings, name)}
        policy = self.engine.bundle.manifest.policy(settings)
        mounting = read_mounting(settings) if changed & set(MOUNTING_SETTINGS) else self._mounting
        self.settings, self.policy, self._mounting = settings, policy, mounting
        if changed - POLICY_SETTINGS:
            self._device_step = None
            self._restart_stream()
        if changed & set(MOUNTING_SETTINGS):
            self.reset()

    def _changed(self, changes: dict[str, Any], also: str = "") -> Settings:
        settings = self.settings.changed(**changes)
        for name in changes:
            fixed = not Settings.rules()[name].live and name != also
            if fixed and getattr(settings, name) != getattr(self.settings, name):
                raise SettingError(f"{name} cannot change once the model is loaded")
        return settings

    def reset(self) -> None:
        """Forget the stream and the camera's health. What follows is what a new Segmenter would give."""
        self._framing: Framing | None = None
        every = 1 if self.engine.backend.device.type == "cpu" else _GPU_CHECK_EVERY
        self._health = CameraHealth(load_soiling_network(), every)
        self._restart_stream()

    def _restart_stream(self) -> None:
        self._method: Method | None = None
        self._stamp: float | None = None
        self._scene_uncertainty: float | None = None
        self._behind = False

    @property
    def execution(self) -> str:
        """What runs the network, such as ``onnx`` or ``torch-fp16, step graph``."""
        backend = self.engine.backend
        if not isinstance(backend, TorchBackend) or backend.device.type == "cpu":
            return backend.name
        recorded = self._device_step or backend
        what = "step" if self._device_step else "pass"
        return f"{backend.name}, {f'{what} graph' if recorded.is_graph else 'eager'}"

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
            self._restart_stream()
        self._stamp = stamp

    def step(self, rgb: np.ndarray, stamp: float | None = None) -> Prediction:
        """Segment the next frame: uint8 H×W×3 of any size, taken at ``stamp`` seconds.

        The state resets when the size changes or the stamps jump. A frame that cannot be
        trusted gives a Prediction that knows nothing, and whose ``state`` says why.
        """
        size = _check_frame(rgb)
        now, framing = self._admit(rgb, stamp)
        try:
            method = self._start(now, framing)
            if fault := self._health.check(framing.view(rgb), now.rgb, now.small, now.body, self.settings):
                return self.distrust(*fault, size)
            with torch.no_grad():
                mixture = method.step(now).on_host()
            if not mixture.is_finite():
                return self.distrust("nan", "the network gave NaN or infinite values", size, now.passes)
            return self._judge(mixture, now, framing)
        except Exception as error:  # Out of memory, a lost GPU, or anything in the user's model.
            return self.failure(error, size, now.passes)

    def view_of(self, rgb: np.ndarray) -> np.ndarray | None:
        """What the network would see of a frame, or None if the lens is covered."""
        framing = self._mounting.framing(size_of(rgb))
        view = resize_picture(framing.view(rgb), self.engine.size_for(framing.view_size()))
        return None if lens_fault(view, self.settings.min_contrast, framing.body) else view

    def _admit(self, rgb: np.ndarray, stamp: float | None) -> tuple[FrameContext, Framing]:
        """Reset if the frame does not follow the last one, and take the network's view of it."""
        framing = self._framing
        if framing is None or framing.camera != size_of(rgb):
            framing = self._mounting.framing(size_of(rgb))
            self.reset()
        if self._device_step and self._device_step.camera != framing.camera:
            self._device_step = None
        self._advance(stamp)
        frame = resize_picture(framing.view(rgb), self.engine.size_for(framing.view_size()))
        if np.may_share_memory(frame, rgb):  # The caller may fill its buffer again.
            frame = frame.copy()
        backend = self.online or self.engine.backend
        now = FrameContext(frame, backend, self._behind, framing.body, self.engine.variance_offset)
        self._framing, self._behind = framing, False
        return now, framing

    @torch.no_grad()
    def _start(self, now: FrameContext, framing: Framing) -> Method:
        backend, settings = now.backend, self.settings
        aligned = settings.method_spec.fusion is Fusion.ALIGNED
        if aligned and isinstance(backend, TorchBackend) and backend.can_record:
            step = self._device_step = self._device_step or DeviceStep(
                backend, now, framing.camera, _working_size(now, framing), self.policy, settings
            )
            step.judge_by(self.policy)
            if self._method is None:
                step.reset()
        self._method = self._method or make_method(self.engine.weight_index, settings, self._device_step)
        self._method.start(now)
        return self._method

    def _judge(self, mixture: Mixture, now: FrameContext, framing: Framing) -> Prediction:
        """Add what only the stream can tell: what hides the lens, and whether the scene is unfamiliar."""
        stillness, obstructed = self._health.stillness, None
        if self.settings.min_contrast:
            obstructed = self._health.hidden(lambda: mixture.is_one_of(self.policy.safe))
        return Prediction(
            mixture,
            self.policy,
            framing.camera,
            _working_size(now, framing),
            now.passes,
            repeats=stillness.repeats,
            frozen=stillness.frozen and self.settings.frozen_picture == "warn",
            framing=framing,
            obstructed=obstructed,
            unfamiliarity=self._unfamiliarity(mixture, now),
        )

    def _unfamiliarity(self, mixture: Mixture, now: FrameContext) -> float | None:
        if self.policy.familiar is None:
            return None
        latest, before = scene_uncertainty(mixture.epistemic, now.body), self._scene_uncertainty
        self._scene_uncertainty = latest if before is None else before + _SCENE_RATE * (latest - before)
        return self._scene_uncertainty / self.policy.familiar

    def failure(self, error: Exception, size: Size, passes: int = 0) -> Prediction:
        """The result for a frame on which ``error`` was raised. The stream starts afresh after it."""
        self.report(error)
        return self.distrust(
            "failed", f"inference failed: {type(error).__name__}: {error}"[:300], size, passes
        )

    def report(self, error: Exception) -> None:
        """Log a traceback, once for each place that raises."""
        place = tuple((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))[-1:]
        if place not in self._reported:
            self._reported.add(place)
            _log.error("a frame failed; the same fault is not logged again", exc_info=error)

    def distrust(self, state: str, detail: str, size: Size, passes: int = 0) -> Prediction:
        """The result for a frame that cannot be trusted. The stream starts afresh after it."""
        self._method = None
        fault = Prediction.fault(state, detail, len(self.classes), size, passes, self.engine.maps[1:])
        unfamiliarity = self.policy.familiar and (self._scene_uncertainty or 0.0) / self.policy.familiar
        framing = self._framing if self._framing and self._framing.camera == size else None
        return replace(
            fault, repeats=self._health.stillness.repeats, framing=framing, unfamiliarity=unfamiliarity
        )


def _working_size(now: FrameContext, framing: Framing) -> Size:
    view, network = framing.view_size(), size_of(now.rgb)
    return min(view[0], network[0]), min(view[1], network[1])


def _check_frame(rgb: object) -> Size:
    if not isinstance(rgb, np.ndarray):
        raise FrameError(f"a frame must be a uint8 H×W×3 NumPy array, not a {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise FrameError(f"a frame must be uint8 H×W×3 (RGB), not {rgb.dtype} of shape {rgb.shape}")
    check_size(*size_of(rgb))
    return size_of(rgb)
