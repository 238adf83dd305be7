"""Fits a bundle's posterior and novelty model on unlabelled frames."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.backends.ranges import measure_ranges
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.images.mounting import Mounting
from dbnn_ros.io.manifest import PosteriorSpec
from dbnn_ros.io.model import Model, pack_posterior
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.fitting.frames import FitFrames, spread_frames
from dbnn_ros.learning.fitting.novelty import NoveltyFit, NoveltyOptions, plan_novelty
from dbnn_ros.model.networks.dinov2 import DinoSegmenter, encoding_once
from dbnn_ros.model.networks.graph import LOGITS
from dbnn_ros.model.novelty.spec import NOVELTY, NoveltySpec
from dbnn_ros.posterior.curvature import Curvature, CurvatureFit
from dbnn_ros.posterior.forward import dropout_layers, run_sample
from dbnn_ros.posterior.layers import Layer, find_layers
from dbnn_ros.posterior.recentre import STEPS, recentred
from dbnn_ros.posterior.scale import evidence_tau, layer_priors, match_divergence, narrowed_early
from dbnn_ros.posterior.sources import Inf, McDropout, WeightSource
from dbnn_ros.posterior.sparse import sparsify
from dbnn_ros.settings.policy import Calibration
from dbnn_ros.stream.mixture import Passes
from dbnn_ros.stream.unknown import in_distribution_baseline, scene_uncertainty
from dbnn_ros.util.errors import BundleError
from dbnn_ros.util.progress import progress

_LEAST_MAX_EPISTEMIC, _EPISTEMIC_OF_FLOW = 0.08, 0.004
"""Nats. A fit sees only stills, and errors of optical flow add this much uncertainty in a stream."""
_NOVELTY_SAMPLES = 8

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitOptions:
    """``rank`` is the budget L of eigenvalues a block; ``divergence`` is in nats a pixel."""

    frames: int = 100
    layers: tuple[str, ...] = ("*",)
    rank: int = 1024
    divergence: float = 0.005
    shared_prior: bool = False
    keep_mean: bool = False
    seed: int = 0
    novelty: NoveltyOptions = field(default_factory=NoveltyOptions)
    mounting: Mounting = field(default_factory=Mounting)


def _inputs(model: Model, frames: Sequence[np.ndarray], job: str) -> Iterator[Tensor]:
    return map(model.to_input, progress(frames, job, len(frames)))


def fit_curvature(
    model: Model, frames: Sequence[np.ndarray], options: FitOptions
) -> tuple[list[Layer], dict[str, Curvature], dict[str, str]]:
    """The layers, their curvature, and why each other module with weights stays deterministic."""
    layers, skipped = find_layers(model.network, model.probe(), options.layers)
    if not layers:
        names = ", ".join(name for name, _ in islice(model.network.model.named_children(), 30))
        asked = ", ".join(pattern.removeprefix("model.") for pattern in options.layers)
        raise BundleError(f"no convolution or linear layer matches {asked}; the model has {names}")
    fit = CurvatureFit(model.network, layers, torch.Generator().manual_seed(options.seed))
    sparse = frames[:: max(1, len(frames) // 30)]
    first, second = _inputs(model, sparse, "factors"), _inputs(model, frames, "eigenvalues")
    try:
        curvatures = fit.run(first, second, partial(progress, unit="layer"))
    except RuntimeError as error:
        raise BundleError(f"the model's gradients cannot be used on these frames: {error}") from error
    if not all(curvature.efb.isfinite().all() for curvature in curvatures.values()):
        raise BundleError("the model's gradients are not finite on these frames")
    return layers, curvatures, skipped


def fit_inf(model: Model, sources: Sequence[Source], options: FitOptions) -> Bundle:
    """Store an INF posterior, and a novelty model that suits it. A frozen backbone gets no posterior."""
    if options.layers == FitOptions.layers and isinstance(model.network.model, DinoSegmenter):
        options = replace(options, layers=DinoSegmenter.head_layers)
    with encoding_once(model.network):
        return _fit_inf(model, sources, options)


def _fit_inf(model: Model, sources: Sequence[Source], options: FitOptions) -> Bundle:
    plan = _novelty_plan(model, options)
    frames = spread_frames(model, sources, options.frames, options.mounting)
    fitted, held_out = frames.fitted, [model.to_input(frame) for frame in frames.held_out]
    patterns = tuple(f"model.{pattern}" if pattern != "*" else pattern for pattern in options.layers)
    layers, curvatures, skipped = fit_curvature(model, fitted, replace(options, layers=patterns))

    _log.info("choosing tau")
    tau = evidence_tau(layers, curvatures, len(fitted))
    priors = {} if options.shared_prior else layer_priors(layers, curvatures, len(fitted), tau)
    priors = narrowed_early(priors, model.network, model.probe())
    forms = {
        layer.name: sparsify(curvatures.pop(layer.name), options.rank)
        for layer in progress(layers, "sparsify", unit="layer")
    }
    _log.info("scaling the posterior")
    posterior, reached = match_divergence(
        Inf(len(fitted), tau, forms, priors=priors), model.network, held_out, options.divergence, options.seed
    )
    if not options.keep_mean:
        order = np.resize(np.random.default_rng(options.seed).permutation(len(fitted)), STEPS)
        inputs = _inputs(model, [fitted[index] for index in order], "recentre")
        posterior = recentred(posterior, model.network, inputs, options.seed)
    record = {
        "layers": len(layers),
        "rank": options.rank,
        "divergence": round(reached, 5),
        "logit_size": list(model.network(held_out[0]).shape[:1:-1]),
        "deterministic": {name.removeprefix("model."): why for name, why in skipped.items()},
    }
    spec = PosteriorSpec("inf", posterior.n, posterior.tau, model.folds)
    model = _with_posterior(model, spec, posterior, frames, **record)
    return _store(model, posterior, frames, plan, options, posterior=pack_posterior(posterior), samples=None)


def fit_dropout(model: Model, sources: Sequence[Source], options: FitOptions) -> Bundle:
    """Make MC dropout the bundle's weight source."""
    if not dropout_layers(model.network):
        raise BundleError("the model has no Dropout or Dropout2d layers, so use the INF posterior")
    plan = _novelty_plan(model, options)
    frames = spread_frames(model, sources, options.frames, options.mounting)
    model = _with_posterior(model, PosteriorSpec("dropout", folds=model.folds), McDropout(), frames)
    return _store(model, McDropout(), frames, plan, options, posterior=None, samples=None)


def refit_novelty(model: Model, sources: Sequence[Source], options: FitOptions) -> Bundle:
    """Keep the posterior and the calibration, and fit only the novelty model."""
    source, plan = model.weight_source(), _novelty_plan(model, options, refit=True)
    frames = spread_frames(model, sources, options.frames, options.mounting)
    return _store(model, source, frames, plan, options)


def _novelty_plan(model: Model, options: FitOptions, refit: bool = False) -> NoveltySpec | None:
    """Made before the long work, so that a misspelt layer costs no time.

    An anomaly head that was trained with the network is kept, unless the options ask for another model.
    """
    if not options.novelty.steps:
        return None
    trained = model.bundle.manifest.novelty
    if trained and not trained.compared and not (refit or options.novelty.layers or options.novelty.cutouts):
        return trained
    try:
        return plan_novelty(model, options.novelty.layers)
    except BundleError as error:
        if options.novelty.layers:
            raise
        _log.warning(f"the bundle gets no novelty: {error}")
        return None


@torch.no_grad()
def _with_posterior(
    model: Model, spec: PosteriorSpec, source: WeightSource, frames: FitFrames, **record: Any
) -> Model:
    """The old calibration and weight set belonged to the old posterior, and go with it."""
    manifest = model.bundle.manifest
    if manifest.calibration.labelled:
        _log.warning("the old calibration does not hold for a new posterior; run 'dbnn calibrate' again")
    samples, levels = source.draw(model.network, 6, seed=0), []
    for example in _inputs(model, frames.held_out, "levels"):
        mixer = Passes()
        for sample in samples:
            mixer.add([{LOGITS: run_sample(model.network, sample, example)[0]}])
        levels.append(mixer.result().epistemic.cpu())
    calibration = Calibration(
        max_epistemic=max(round(float(np.quantile(torch.stack(levels), 0.98)), 4), _LEAST_MAX_EPISTEMIC),
        familiar=in_distribution_baseline(
            [scene_uncertainty(epistemic, frames.body) + _EPISTEMIC_OF_FLOW for epistemic in levels]
        ),
    )
    record = {"frames": len(frames.every), **record}
    manifest = manifest.recording(calibrate=None, levels=None, samples=None, budget=None, fit=record)
    manifest = replace(manifest, posterior=spec, calibration=calibration)
    return replace(model, bundle=replace(model.bundle, manifest=manifest))


def _store(
    model: Model,
    source: WeightSource,
    frames: FitFrames,
    plan: NoveltySpec | None,
    options: FitOptions,
    **tensors: dict[str, Tensor] | None,
) -> Bundle:
    """Fit the novelty model and the int8 ranges, and write them with ``tensors`` in one step."""
    manifest, scorer = model.bundle.manifest.recording(novelty=None, budget=None), None
    if plan and not plan.compared:
        scorer = model.scorers[NOVELTY]
    elif plan:
        samples = source.draw(model.network, _NOVELTY_SAMPLES, options.seed + 1)
        scorer = NoveltyFit(model, plan, samples, frames, options.seed).run(options.novelty)
        record = {"steps": options.novelty.steps, "cutouts": len(options.novelty.cutouts)}
        manifest = manifest.recording(novelty=record)
    calibration = replace(manifest.calibration, max_novelty=Calibration.max_novelty)
    manifest = replace(manifest, novelty=plan, calibration=calibration)
    transformer = isinstance(model.network.model, DinoSegmenter)  # It has no int8 form.
    seen = _inputs(model, frames.every[:: max(1, len(frames.every) // 30)], "ranges")
    ranges = {} if transformer else measure_ranges(model.network, seen)
    novelty = scorer.state_dict() if scorer else None
    return Bundle.write(model.bundle.path, manifest, ranges=ranges or None, novelty=novelty, **tensors)
