"""Refines a bundle with labels: the posterior's scale, temperatures and ``unknown`` thresholds."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.bundle.manifest import Manifest
from dbnn_ros.bundle.model import Model
from dbnn_ros.bundle.store import Bundle
from dbnn_ros.classes import VOID
from dbnn_ros.engine import Engine
from dbnn_ros.errors import SourceError
from dbnn_ros.evaluation.compare import check_label_size
from dbnn_ros.policy import Calibration
from dbnn_ros.posterior.scale import widened
from dbnn_ros.posterior.sources import Inf
from dbnn_ros.prediction import Prediction
from dbnn_ros.recordings.feed import Feed
from dbnn_ros.recordings.frames import Source
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.traits import DEFAULT_METHOD, METHODS, host_method

_PIXELS_A_FRAME = 5000
_WIDTHS = (1.0, 0.7, 1.4)
_NO_SPREAD = 1e-3
"""Nats. A method that gives no more has no spread, and says nothing about a threshold for it."""

_log = logging.getLogger(__name__)


@dataclass
class Sample:
    """One method's uncalibrated results at random labelled pixels; the same ones for every method."""

    rows: list[Tensor] = field(default_factory=list)
    truths: list[Tensor] = field(default_factory=list)

    def add(self, p: Prediction, truth: np.ndarray, seed: int) -> None:
        labelled = np.flatnonzero(truth != VOID)
        if p.state != "ok" or not len(labelled):
            return
        chosen = np.random.default_rng(seed).choice(labelled, _PIXELS_A_FRAME)
        height, width = truth.shape
        places = np.stack([(chosen % width + 0.5) / width, (chosen // width + 0.5) / height], axis=-1)
        maps = torch.cat([p.mixture.logits, p.mixture.epistemic[None]]).cpu()
        grid = torch.tensor(2 * places - 1, dtype=maps.dtype)[None, None]
        self.rows.append(
            F.grid_sample(maps[None], grid, padding_mode="border", align_corners=False)[0, :, 0].T
        )
        self.truths.append(torch.from_numpy(truth.ravel()[chosen]).long())

    def fit(self) -> tuple[float, float]:
        return fit_temperature(torch.cat(self.rows)[:, :-1], torch.cat(self.truths))

    def thresholds(self, temperature: float, share: float) -> tuple[float, float]:
        """The confidence that ``share`` of the pixels are under, and the epistemic that they are over."""
        rows = torch.cat(self.rows)
        confidence = (rows[:, :-1] / temperature).softmax(dim=1).amax(dim=1)
        return float(np.quantile(confidence, share)), float(np.quantile(rows[:, -1], 1 - share))


def fit_temperature(logits: Tensor, truth: Tensor) -> tuple[float, float]:
    """The temperature, from 0.1 to 10, of least NLL for logits N×C, and that NLL.

    NLL is convex in 1/T, so bisection on its slope finds the least.
    """
    of_truth = logits.gather(1, truth[:, None]).mean()
    low, high = 0.1, 10.0
    for _ in range(14):
        middle = math.sqrt(low * high)
        expected = ((logits / middle).softmax(dim=1) * logits).sum(dim=1).mean()
        low, high = (middle, high) if expected > of_truth else (low, middle)
    return middle, float(F.cross_entropy(logits / middle, truth))


def _gather(segmenters: Mapping[str, Segmenter], sources: Sequence[Source]) -> dict[str, Sample]:
    samples = {name: Sample() for name in segmenters}
    for source in sources:
        for frame, rgb, restart, selected in Feed(source, "calibrate"):
            truth = frame.labels() if selected and frame.labels else None
            for name, segmenter in segmenters.items():
                if restart:
                    segmenter.reset()
                if truth is not None:
                    check_label_size(frame.name, truth, rgb)
                    samples[name].add(segmenter.step(rgb, frame.stamp), truth, frame.index)
                elif segmenter.settings.traits.stateful:
                    segmenter.step(rgb, frame.stamp)
    if not all(sample.rows for sample in samples.values()):
        raise SourceError("every labelled frame is void, covered or saturated, so none can calibrate")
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
) -> Bundle:
    """Every method gets its temperature from the same pixels; the thresholds come from dbnn."""
    manifest = model.bundle.manifest
    if not any(frame.labels for source in sources for frame in source):
        raise SourceError("calibration needs labelled frames; name the labels with --labels or --label-topic")
    if manifest.posterior is None:
        methods = [method for method in methods if not METHODS[method].bayesian] or methods
    settings = settings.changed(method=host_method(methods))
    source = model.weight_source() if settings.traits.bayesian else None
    width = 1.0
    if isinstance(source, Inf) and refine_scale:
        width = _choose_width(model, source, sources, settings)
        source = widened(source, width)
        manifest = _rescaled(manifest, source) if width != 1 else manifest

    base = Segmenter(Engine.start(model, settings, source), settings)
    samples = _gather({method: base.fork(method=method) for method in methods}, sources)
    fits = {method: sample.fit() for method, sample in samples.items()}
    temperatures = {method: round(temperature, 3) for method, (temperature, _) in fits.items()}
    calibration = replace(
        manifest.calibration, temperatures=manifest.calibration.temperatures | temperatures, labelled=True
    )
    lead = min(methods, key=list(METHODS).index)
    # All methods share the thresholds, so they must suit the one that the node runs by default.
    if lead == DEFAULT_METHOD or manifest.posterior is None:
        calibration = _with_thresholds(calibration, *samples[lead].thresholds(fits[lead][0], unknown_share))

    record = {"frames": len(samples[lead].rows), "widened": width, "unknown_share": unknown_share}
    losses = {method: round(loss, 4) for method, (_, loss) in fits.items()}
    provenance = manifest.provenance | {"calibrate": record | {"nll": losses}}
    outdated = {"samples": None} if width != 1 else {}
    return Bundle.write(
        model.bundle.path, replace(manifest, calibration=calibration, provenance=provenance), **outdated
    )


def _rescaled(manifest: Manifest, posterior: Inf) -> Manifest:
    """With the posterior's new scale, and without the temperatures that belonged to the old one."""
    assert manifest.posterior is not None
    kept = {m: t for m, t in manifest.calibration.temperatures.items() if not METHODS[m].bayesian}
    return replace(
        manifest,
        posterior=replace(manifest.posterior, n=posterior.n, tau=posterior.tau),
        calibration=replace(manifest.calibration, temperatures=kept),
    )


def _with_thresholds(calibration: Calibration, min_confidence: float, max_epistemic: float) -> Calibration:
    if max_epistemic <= _NO_SPREAD:
        max_epistemic = calibration.max_epistemic
    return replace(
        calibration, min_confidence=round(min_confidence, 3), max_epistemic=round(max_epistemic, 4)
    )
