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

from dbnn_ros.engine import Engine
from dbnn_ros.errors import SourceError
from dbnn_ros.io.bundle import Bundle
from dbnn_ros.io.classes import VOID
from dbnn_ros.io.frames import Source
from dbnn_ros.io.manifest import Calibration
from dbnn_ros.io.model import Model
from dbnn_ros.posterior.scale import widened
from dbnn_ros.posterior.sources import Inf
from dbnn_ros.prediction import Prediction
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import BAYESIAN_METHODS, METHODS, STATELESS_METHODS, Settings
from dbnn_ros.workflows.evaluate import check_label_size
from dbnn_ros.workflows.playback import Playback

_PIXELS_A_FRAME = 5000
_WIDTHS = (1.0, 0.7, 1.4)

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
        for frame, rgb, restart, selected in Playback(source, "calibrate"):
            truth = frame.labels() if selected and frame.labels else None
            for name, segmenter in segmenters.items():
                if restart:
                    segmenter.reset()
                if truth is not None:
                    check_label_size(frame.name, truth, rgb)
                    samples[name].add(segmenter.step(rgb, frame.stamp), truth, frame.index)
                elif segmenter.settings.method not in STATELESS_METHODS:
                    segmenter.step(rgb, frame.stamp)
    if not all(sample.rows for sample in samples.values()):
        raise SourceError("every labelled frame is void, covered or saturated, so none can calibrate")
    return samples


def _choose_width(model: Model, posterior: Inf, sources: Sequence[Source], settings: Settings) -> float:
    """The widest posterior within 1% of the least NLL: spread is what reveals an unfamiliar scene."""
    losses = {}
    for width in _WIDTHS:
        segmenter = Segmenter(Engine.start(model, settings, widened(posterior, width)), settings)
        losses[width] = _gather({"dbnn": segmenter}, sources)["dbnn"].fit()[1]
        _log.info(f"posterior {width} times as wide: NLL {losses[width]:.4f}")
    return max(width for width, loss in losses.items() if loss <= 1.01 * min(losses.values()))


def calibrate(
    model: Model,
    sources: Sequence[Source],
    settings: Settings,
    methods: Sequence[str] = METHODS,
    unknown_share: float = 0.02,
    refine_scale: bool = True,
) -> Bundle:
    """Every method gets its temperature from the same pixels; the thresholds come from dbnn."""
    manifest = model.bundle.manifest
    if not any(frame.labels for source in sources for frame in source):
        raise SourceError("calibration needs labelled frames; name the labels with --labels or --label-topic")
    spec, source, width = manifest.posterior, None, 1.0
    if spec is None:
        methods = [method for method in methods if method not in BAYESIAN_METHODS] or methods
    settings = settings.changed(method="dbnn" if set(methods) & set(BAYESIAN_METHODS) else "dnn")
    if settings.method == "dbnn":
        source = model.weight_source()
        if spec and isinstance(source, Inf) and refine_scale:
            width = _choose_width(model, source, sources, settings)
            source = widened(source, width)
            spec = replace(spec, n=source.n, tau=source.tau)

    base = Segmenter(Engine.start(model, settings, source), settings)
    samples = _gather({method: base.fork(method=method) for method in methods}, sources)
    fits = {method: sample.fit() for method, sample in samples.items()}
    first = min(methods, key=METHODS.index)
    lead = samples[first]
    min_confidence, max_epistemic = lead.thresholds(fits[first][0], unknown_share)
    if spec and first != "dbnn":
        min_confidence, max_epistemic = (
            manifest.calibration.min_confidence,
            manifest.calibration.max_epistemic,
        )
    temperatures = {method: round(temperature, 3) for method, (temperature, _) in fits.items()}
    kept = {
        m: t for m, t in manifest.calibration.temperatures.items() if width == 1 or m not in BAYESIAN_METHODS
    }
    calibration = Calibration(
        kept | temperatures,
        round(min_confidence, 3),
        round(max_epistemic, 4) if max_epistemic > 1e-3 else manifest.calibration.max_epistemic,
        labelled=True,
    )
    record = {"frames": len(lead.rows), "widened": width, "unknown_share": unknown_share}
    provenance = manifest.provenance | {
        "calibrate": record | {"nll": {m: round(f[1], 4) for m, f in fits.items()}}
    }
    manifest = replace(manifest, posterior=spec, calibration=calibration, provenance=provenance)
    return Bundle.write(model.bundle.path, manifest, **({} if width == 1 else {"samples": None}))
