"""Refines a bundle on a recording: its levels from any, and with labels its scale and temperatures."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.backends.shared import SharedFrame
from dbnn_ros.data.recordings.feed import Feed
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.engine import Engine
from dbnn_ros.evaluation.truth import Truth, check_label_size
from dbnn_ros.io.manifest import Manifest
from dbnn_ros.io.model import Model
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.fitting.budget import Budget, spend
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.posterior.scale import widened
from dbnn_ros.posterior.sources import Inf
from dbnn_ros.prediction import Prediction
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.settings.policy import Calibration
from dbnn_ros.settings.specs import DEFAULT_METHOD, METHODS, host_method
from dbnn_ros.stream.unknown import in_distribution_baseline, scene_uncertainty
from dbnn_ros.util.classes import VOID
from dbnn_ros.util.errors import SourceError

_LEAST_PIXELS, _PIXELS_A_FRAME = 16, 5000
_MOST_LOGITS = 5_000_000
"""For each method, from the whole recording. A temperature and a few quantiles need no more."""
_MOST_NOVELTY = 0.9
"""A recording may raise the threshold, but never so far that real objects pass."""
_WIDTHS = (1.0, 0.7, 1.4)
_NO_SPREAD = 1e-3
"""Nats. A method that gives no more has no spread, and says nothing about a threshold for it."""

_log = logging.getLogger(__name__)


@dataclass
class Sample:
    """One method's uncalibrated results at random pixels; the same ones for every method.

    With labels, only labelled pixels are taken, and ``truths`` is true for each class that would be right.
    ``scenes`` has each frame's scene uncertainty.
    """

    logits: list[Tensor] = field(default_factory=list)
    epistemic: list[Tensor] = field(default_factory=list)
    novelty: list[Tensor] = field(default_factory=list)
    truths: list[Tensor] = field(default_factory=list)
    scenes: list[float] = field(default_factory=list)

    def add(self, p: Prediction, truth: Truth | None, seed: int, count: int) -> None:
        if p.state != "ok":
            return
        assert p.framing is not None
        usable = np.ones(p.size[::-1], bool) if truth is None else truth.of_classes != VOID
        usable = p.framing.view(usable if p.blind is None else usable & ~p.blind)
        if not usable.any():
            return
        chosen = np.random.default_rng(seed).choice(np.flatnonzero(usable), count)
        height, width = usable.shape
        places = np.stack([(chosen % width + 0.5) / width, (chosen // width + 0.5) / height], axis=-1)
        grid = torch.tensor(2 * places - 1, dtype=torch.float32)[None, None]

        def there(maps: Tensor) -> Tensor:
            found = F.grid_sample(maps[None].cpu(), grid, padding_mode="border", align_corners=False)
            return found[0, :, 0].T

        self.logits.append(there(p.mixture.logits))
        self.epistemic.append(there(p.mixture.epistemic[None]))
        self.scenes.append(scene_uncertainty(p.mixture.epistemic, p.framing.body))
        if NOVELTY in p.mixture.scores:
            self.novelty.append(there(p.mixture.scores[NOVELTY][None]).sigmoid())
        if truth is not None:
            right = np.zeros((truth.classes, truth.classes), bool)
            for index in truth.grouping.groups.keys() - {truth.classes}:
                right[index, list(truth.grouping.groups[index])] = True
            self.truths.append(torch.from_numpy(right[p.framing.view(truth.ids).ravel()[chosen]]))

    def fit(self) -> tuple[float, float]:
        return fit_temperature(torch.cat(self.logits), torch.cat(self.truths))

    def levels(
        self,
        calibration: Calibration,
        method: str,
        share: float,
        least_novelty: float = Calibration.max_novelty,
    ) -> Calibration:
        """With thresholds that ``share`` of these pixels pass, and with these scenes as the baseline."""
        logits = torch.cat(self.logits) / calibration.temperatures.get(method, 1.0)
        confidence = logits.softmax(dim=1).amax(dim=1)
        calibration = replace(calibration, min_confidence=round(float(np.quantile(confidence, share)), 3))
        if (spread := float(np.quantile(torch.cat(self.epistemic), 1 - share))) > _NO_SPREAD:
            calibration = replace(calibration, max_epistemic=round(spread, 4))
        if METHODS[method].bayesian:
            calibration = replace(calibration, familiar=in_distribution_baseline(self.scenes))
        if self.novelty:
            level = float(np.quantile(torch.cat(self.novelty), 1 - share))
            if level > _MOST_NOVELTY:
                _log.warning(
                    f"over {share:.0%} of these pixels are clearly novel, and will stay unknown. If they "
                    "show the robot, set self_mask; if they are ordinary, run 'dbnn fit' on such frames"
                )
            level = float(np.clip(level, least_novelty, _MOST_NOVELTY))
            calibration = replace(calibration, max_novelty=round(level, 3))
        return calibration


def fit_temperature(logits: Tensor, truth: Tensor) -> tuple[float, float]:
    """The temperature, from 0.1 to 10, of least NLL for logits N×C, and that NLL.

    ``truth`` is N ids, or N×C and true for each right class. With one right class NLL is convex in 1/T, so
    bisection on its slope finds the least.
    """
    wrong = ~truth if truth.ndim == 2 else F.one_hot(truth, logits.size(1)) == 0
    right = logits.masked_fill(wrong, -torch.inf)
    low, high = 0.1, 10.0
    for _ in range(14):
        middle = math.sqrt(low * high)
        slope = (((logits / middle).softmax(dim=1) - (right / middle).softmax(dim=1)) * logits).sum()
        low, high = (middle, high) if slope > 0 else (low, middle)
    return middle, float(((logits / middle).logsumexp(dim=1) - (right / middle).logsumexp(dim=1)).mean())


def _labelled(source: Source) -> int:
    return sum(frame.labels is not None for frame in source) if source.grouping else 0


def _gather(
    segmenters: Mapping[str, Segmenter], sources: Sequence[Source], labelled: bool = True
) -> dict[str, Sample]:
    samples = {name: Sample() for name in segmenters}
    classes = len(next(iter(segmenters.values())).classes)
    frames = sum(_labelled(source) if labelled else source.selected or _MOST_LOGITS for source in sources)
    count = min(max(_MOST_LOGITS // (frames * classes), _LEAST_PIXELS), _PIXELS_A_FRAME)
    for source in sources:
        for frame, rgb, restart, selected in Feed(source, "calibrate"):
            truth = None
            if labelled and selected and frame.labels:
                truth = Truth(frame.labels(), classes, source.grouping or Grouping.plain(classes), ())
                check_label_size(frame.name, truth.ids, rgb)
            for name, segmenter in segmenters.items():
                if restart:
                    segmenter.reset()
                if truth is not None or (selected and not labelled):
                    samples[name].add(segmenter.step(rgb, frame.stamp), truth, frame.index, count)
                elif segmenter.settings.method_spec.stateful:
                    segmenter.step(rgb, frame.stamp)
    if not all(sample.logits for sample in samples.values()):
        kind = "labelled frame is void," if labelled else "frame is"
        raise SourceError(f"every {kind} covered or saturated, so none can calibrate")
    return samples


def _choose_width(model: Model, posterior: Inf, sources: Sequence[Source], settings: Settings) -> float:
    """The widest posterior within 1% of the least NLL: spread is what reveals an unfamiliar scene."""
    losses = {}
    for width in _WIDTHS:
        segmenter = Segmenter(Engine.start(model, settings, widened(posterior, width)), settings)
        losses[width] = _gather({settings.method: segmenter}, sources)[settings.method].fit()[1]
        _log.info(f"posterior {width} times as wide: NLL {losses[width]:.4f}")
    return max(width for width, loss in losses.items() if loss <= 1.01 * min(losses.values()))


def calibrate(
    model: Model,
    sources: Sequence[Source],
    settings: Settings,
    methods: Sequence[str] = tuple(METHODS),
    unknown_share: float = 0.02,
    refine_scale: bool = True,
    budget: Budget | None = None,
) -> Bundle:
    """Every method gets its temperature from the same pixels; the thresholds come from dbnn."""
    manifest, policy = model.bundle.manifest, model.bundle.manifest.policy(settings)
    if budget:
        budget.check_sources(sources, policy.safe)
    elif "budget" in manifest.provenance:
        _log.warning("min_safety stays, but its budget no longer holds; pass --missed-hazard to set it again")
    manifest = manifest.recording(budget=None)
    if settings.min_safety >= 0 and not budget:
        manifest = _calibrated(manifest, min_safety=settings.min_safety)
    # One half, or a lower threshold that the bundle has or the user sets.
    least_novelty = min(policy.max_novelty, Calibration.max_novelty)
    classes = len(manifest.classes)
    usable = [s for s in sources if s.grouping and s.grouping.scores_classes(classes) and _labelled(s)]
    if not usable:
        engine = Engine.start(model, settings := settings.changed(method=DEFAULT_METHOD))
        _log.info("the frames have no labels of several classes, so the temperatures stay as they are")
        (sample,) = _gather({DEFAULT_METHOD: Segmenter(engine, settings)}, sources, labelled=False).values()
        calibration = sample.levels(manifest.calibration, DEFAULT_METHOD, unknown_share, least_novelty)
        record = {"frames": len(sample.logits), "unknown_share": unknown_share}
        manifest = replace(manifest, calibration=calibration).recording(levels=record)
        return Bundle.write(model.bundle.path, _with_budget(manifest, engine, settings, sources, budget))
    if manifest.posterior is None:
        methods = [method for method in methods if not METHODS[method].bayesian] or methods
    settings = settings.changed(method=host_method(methods))
    source = model.weight_source() if settings.method_spec.bayesian else None
    width = 1.0
    if isinstance(source, Inf) and refine_scale:
        width = _choose_width(model, source, usable, settings)
        source = widened(source, width)
        manifest = _rescaled(manifest, source) if width != 1 else manifest

    engine = Engine.start(model, settings, source)
    if engine.backend.device.type == "cpu":  # A GPU's step reads the frame itself.
        engine = replace(engine, backend=SharedFrame(engine.backend))
    base = Segmenter(engine, settings)
    samples = _gather({method: base.fork(method=method) for method in methods}, usable)
    fits = {method: sample.fit() for method, sample in samples.items()}
    temperatures = {method: round(temperature, 3) for method, (temperature, _) in fits.items()}
    temperatures = manifest.calibration.temperatures | temperatures
    calibration = replace(manifest.calibration, temperatures=temperatures, labelled=True)
    lead = min(methods, key=list(METHODS).index)
    # All methods share the thresholds, so they must suit the one that the node runs by default.
    if lead == DEFAULT_METHOD or manifest.posterior is None:
        calibration = samples[lead].levels(calibration, lead, unknown_share, least_novelty)

    record = {"frames": len(samples[lead].logits), "widened": width, "unknown_share": unknown_share}
    losses = {method: round(loss, 4) for method, (_, loss) in fits.items()}
    outdated = {"samples": None} if width != 1 else {}
    manifest = replace(manifest, calibration=calibration).recording(calibrate=record | {"nll": losses})
    manifest = _with_budget(manifest, base.engine, settings.changed(method=lead), sources, budget)
    return Bundle.write(model.bundle.path, manifest, **outdated)


def _calibrated(manifest: Manifest, **changes: Any) -> Manifest:
    return replace(manifest, calibration=replace(manifest.calibration, **changes))


def _rescaled(manifest: Manifest, posterior: Inf) -> Manifest:
    """With the posterior's new scale, and without the temperatures that belonged to the old one."""
    assert manifest.posterior is not None
    kept = {m: t for m, t in manifest.calibration.temperatures.items() if not METHODS[m].bayesian}
    spec = replace(manifest.posterior, n=posterior.n, tau=posterior.tau)
    return _calibrated(replace(manifest, posterior=spec), temperatures=kept)


def _with_budget(
    manifest: Manifest, engine: Engine, settings: Settings, sources: Sequence[Source], budget: Budget | None
) -> Manifest:
    """The budget is spent last, under the calibration that the node will have."""
    if budget is None:
        return manifest
    calibrated = replace(engine, bundle=replace(engine.bundle, manifest=manifest))
    min_safety, record = spend(budget, Segmenter(calibrated, settings), sources)
    return _calibrated(manifest, min_safety=min_safety).recording(budget=record)
