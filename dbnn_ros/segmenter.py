"""The one step that the node, the commands and the benchmarks call."""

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

from dbnn_ros.data.images.codec import check_size
from dbnn_ros.data.images.mounting import Framing
from dbnn_ros.data.images.resize import Size, resize_picture, size_of
from dbnn_ros.data.self_mask import read_mounting
from dbnn_ros.health.lens import LENS_FAULTS, lens_fault, noisy_part
from dbnn_ros.health.obstruction import Obstruction
from dbnn_ros.health.stillness import FROZEN, Stillness
from dbnn_ros.model.bundle.model import load_model
from dbnn_ros.model.engine import Engine
from dbnn_ros.posterior.sources import WeightSource
from dbnn_ros.prediction import Prediction
from dbnn_ros.settings import MOUNTING_SETTINGS, POLICY_SETTINGS, Settings
from dbnn_ros.stream.context import FrameContext
from dbnn_ros.stream.methods import Method, make_method
from dbnn_ros.stream.mixture import Mixture
from dbnn_ros.stream.policy import Policy
from dbnn_ros.stream.unknown import scene_uncertainty
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.errors import FrameError, SettingError
from dbnn_ros.util.specs import DEFAULT_METHOD

_SCENE_RATE = 0.25
"""The weight of the newest frame in the scene's doubt, so that one odd weight sample raises no warning."""

_log = logging.getLogger(__name__)


class _Unnamed(str):
    """A default that reads as its value, and can be told from the same value given by a caller."""


_UNNAMED = _Unnamed("auto")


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
        self._reported: set[object] = set()
        self.reset()

    @classmethod
    def load(
        cls,
        bundle: str | os.PathLike[str] | None = None,
        *,
        method: str = DEFAULT_METHOD,
        preset: str | None = None,
        backend: str = _UNNAMED,
        device: str = "auto",
        seed: int = 0,
        weight_source: WeightSource | None = None,
        **settings: Any,
    ) -> Segmenter:
        """Open a bundle, or the default one, and draw the weight set.

        ``settings`` are the fields of ``Settings``. A ``weight_source`` replaces the bundle's. With no
        ``backend``, it is the preset's, or else auto.
        """
        if backend is not _UNNAMED:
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
        self._framing: Framing | None = None
        self._obstruction = Obstruction()
        self._scene_uncertainty: float | None = None
        self._stillness = Stillness()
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
        now, framing = self._admit(rgb, stamp)
        if state := lens_fault(now.rgb, self.settings.min_contrast, now.body):
            return self.distrust(state, LENS_FAULTS[state], size)
        if self._stillness.frozen and self.settings.frozen_picture == "error":
            return self.distrust("frozen", FROZEN, size)
        try:
            mixture = self._fuse(now)
            if not mixture.is_finite():
                return self.distrust("nan", "the network gave NaN or infinite values", size, now.passes)
            return self._judge(mixture, now, framing)
        except Exception as error:  # Out of memory, a lost GPU, or anything in the user's model.
            return self.failure(error, size, now.passes)

    def _admit(self, rgb: np.ndarray, stamp: float | None) -> tuple[FrameContext, Framing]:
        """Reset if the frame does not follow the last one, and take the network's view of it."""
        framing = self._framing
        if framing is None or framing.camera != size_of(rgb):
            framing = self._mounting.framing(size_of(rgb))
            self.reset()
        self._advance(stamp)
        frame = resize_picture(framing.view(rgb), self.engine.size_for(framing.view_size()))
        if np.may_share_memory(frame, rgb):  # The caller may fill its buffer again.
            frame = frame.copy()
        now = FrameContext(frame, self.engine.backend, self._behind, framing.body)
        self._stillness.update(frame, now.small)
        self._framing, self._behind = framing, False
        return now, framing

    @torch.no_grad()
    def _fuse(self, now: FrameContext) -> Mixture:
        self._method = self._method or make_method(self.engine.weight_index, self.settings)
        return self._method.step(now).on_host()

    def _judge(self, mixture: Mixture, now: FrameContext, framing: Framing) -> Prediction:
        """Add what only the stream can tell: what hides the lens, and whether the scene is unfamiliar."""
        obstructed = None
        if self.settings.min_contrast:
            self._obstruction.update(now.small, now.body)
            obstructed = self._obstruction.hidden(lambda: mixture.is_one_of(self.policy.safe))
            if (noisy := noisy_part(now.rgb, now.small, now.body)) is not None:
                obstructed = noisy if obstructed is None else obstructed | noisy
        view, network = framing.view_size(), size_of(now.rgb)
        working = (min(view[0], network[0]), min(view[1], network[1]))
        return Prediction(
            mixture,
            self._policy_for(mixture),
            framing.camera,
            working,
            now.passes,
            repeats=self._stillness.repeats,
            frozen=self._stillness.frozen and self.settings.frozen_picture == "warn",
            framing=framing,
            obstructed=obstructed,
            unfamiliarity=self._unfamiliarity(mixture, now),
        )

    def _policy_for(self, mixture: Mixture) -> Policy:
        """By default, no more support is asked for than the method has reached, as with ``du`` on a still."""
        if self.policy.min_support > Settings.min_support:
            return self.policy
        reached = max(float(mixture.support.numpy().max()), 1.0)
        return replace(self.policy, min_support=reached) if reached < self.policy.min_support else self.policy

    def _unfamiliarity(self, mixture: Mixture, now: FrameContext) -> float | None:
        if self.policy.familiar is None:
            return None
        doubt, before = scene_uncertainty(mixture.epistemic, now.body), self._scene_uncertainty
        self._scene_uncertainty = doubt if before is None else before + _SCENE_RATE * (doubt - before)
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
        return replace(fault, repeats=self._stillness.repeats, framing=framing, unfamiliarity=unfamiliarity)


def _check_frame(rgb: object) -> Size:
    if not isinstance(rgb, np.ndarray):
        raise FrameError(f"a frame must be a uint8 H×W×3 NumPy array, not a {type(rgb).__name__}")
    if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        raise FrameError(f"a frame must be uint8 H×W×3 (RGB), not {rgb.dtype} of shape {rgb.shape}")
    check_size(*size_of(rgb))
    return size_of(rgb)
