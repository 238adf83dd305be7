"""Fits a bundle's posterior on unlabelled frames."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.backends.ranges import measure_ranges
from dbnn_ros.bundle.manifest import PosteriorSpec
from dbnn_ros.bundle.model import Model, pack_posterior
from dbnn_ros.bundle.store import Bundle
from dbnn_ros.errors import BundleError, SourceError
from dbnn_ros.images.resize import resize_picture
from dbnn_ros.networks.graph import LOGITS
from dbnn_ros.policy import Calibration
from dbnn_ros.posterior.curvature import Curvature, CurvatureFit
from dbnn_ros.posterior.forward import dropout_layers, run_sample
from dbnn_ros.posterior.layers import Layer, find_layers
from dbnn_ros.posterior.recentre import STEPS, recentred
from dbnn_ros.posterior.scale import evidence_tau, layer_priors, match_divergence
from dbnn_ros.posterior.sources import Inf, McDropout, WeightSource
from dbnn_ros.posterior.sparse import sparsify
from dbnn_ros.progress import progress
from dbnn_ros.recordings.feed import Feed
from dbnn_ros.recordings.frames import Selection, Source
from dbnn_ros.settings import Settings
from dbnn_ros.stream.lens import lens_fault
from dbnn_ros.stream.mixture import Mixer

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FitOptions:
    """``rank`` is the budget L of eigenvalues a block; ``divergence`` is in nats a pixel."""

    frames: int = 100
    layers: tuple[str, ...] = ("*",)
    rank: int = 1024
    divergence: float = 0.03
    shared_prior: bool = False
    keep_mean: bool = False
    seed: int = 0


def spread_frames(model: Model, sources: Sequence[Source], count: int) -> list[np.ndarray]:
    """Up to ``count`` frames at the network's size, evenly spaced over the sources.

    Bad, covered and saturated frames are left out: the posterior must not learn them as familiar.
    """
    size = model.bundle.manifest.input.size
    # A camera has no length, so it gives a frame a second.
    lengths = [source.count or round(count * source.rate) for source in sources]
    places = [(s, i) for s, length in enumerate(lengths) for i in range(length) if i in sources[s].selection]
    if not places:
        raise SourceError("the sources have no frames in the range asked for")
    chosen = [places[i] for i in np.unique(np.linspace(0, len(places) - 1, count).round().astype(int))]
    frames = []
    for number, source in enumerate(sources):
        if spans := tuple(range(i, i + 1) for s, i in chosen if s == number):
            for decoded in Feed(replace(source, selection=Selection(spans)), "read", warm=False):
                frame = resize_picture(decoded.rgb, size)
                if not lens_fault(frame, Settings().min_contrast):
                    frames.append(frame)
    if len(frames) < 2:
        raise SourceError(
            f"fitting needs at least 2 frames that are not covered or saturated; found {len(frames)}"
        )
    return frames


def _inputs(model: Model, frames: Sequence[np.ndarray], job: str) -> Iterator[Tensor]:
    return map(model.to_input, progress(frames, job, len(frames)))


def fit_curvature(
    model: Model, frames: Sequence[np.ndarray], options: FitOptions
) -> tuple[list[Layer], dict[str, Curvature], dict[str, str]]:
    """The layers, their curvature, and why each other module with weights stays deterministic."""
    layers, skipped = find_layers(model.network, model.bundle.manifest.input.probe(), options.layers)
    if not layers:
        names = ", ".join(name for name, _ in model.network.get_submodule("model").named_children())
        asked = ", ".join(pattern.removeprefix("model.") for pattern in options.layers)
        raise BundleError(f"no Conv2d or Linear layer matches {asked}; the model has {names}")
    fit = CurvatureFit(model.network, layers, torch.Generator().manual_seed(options.seed))
    sparse = frames[:: max(1, len(frames) // 30)]
    try:
        curvatures = fit.run(_inputs(model, sparse, "factors"), _inputs(model, frames, "eigenvalues"))
        finite = all(curvature.efb.isfinite().all() for curvature in curvatures.values())
    except RuntimeError as error:
        raise BundleError(f"the model's gradients cannot be used on these frames: {error}") from error
    if not finite:
        raise BundleError("the model's gradients are not finite on these frames")
    return layers, curvatures, skipped


def fit_inf(model: Model, sources: Sequence[Source], options: FitOptions) -> Bundle:
    """Store an INF posterior. A tenth of the frames is kept from the fit, to set the scale."""
    frames = spread_frames(model, sources, options.frames)
    held = range(min(5, len(frames) - 1), len(frames), 10)
    held_out = [model.to_input(frames[index]) for index in held[:16]]
    fitted = [frame for index, frame in enumerate(frames) if index not in held]
    patterns = tuple(f"model.{pattern}" if pattern != "*" else pattern for pattern in options.layers)
    layers, curvatures, skipped = fit_curvature(model, fitted, replace(options, layers=patterns))

    _log.info("sparsifying, and choosing N and tau")
    tau = evidence_tau(layers, curvatures, len(fitted))
    priors = {} if options.shared_prior else layer_priors(layers, curvatures, len(fitted), tau)
    forms = {layer.name: sparsify(curvatures.pop(layer.name), options.rank) for layer in layers}
    posterior, reached = match_divergence(
        Inf(len(fitted), tau, forms, priors=priors), model.network, held_out, options.divergence, options.seed
    )
    if not options.keep_mean:
        order = np.resize(np.random.default_rng(options.seed).permutation(len(fitted)), STEPS)
        inputs = _inputs(model, [fitted[index] for index in order], "recentre")
        posterior = recentred(posterior, model.network, inputs, options.seed)
    record: dict[str, Any] = {
        "frames": len(frames),
        "layers": len(layers),
        "rank": options.rank,
        "divergence": round(reached, 5),
    }
    record |= {"logit_size": list(model.network(held_out[0]).shape[:1:-1])}
    record |= {"deterministic": {name.removeprefix("model."): why for name, why in skipped.items()}}
    spec = PosteriorSpec("inf", posterior.n, posterior.tau, model.folds)
    return _store(model, spec, posterior, frames, held_out, record, pack_posterior(posterior))


def fit_dropout(model: Model, sources: Sequence[Source], options: FitOptions) -> Bundle:
    """Make MC dropout the bundle's weight source. The frames only set thresholds and ranges."""
    if not dropout_layers(model.network):
        raise BundleError("the model has no Dropout or Dropout2d layers, so use the INF posterior")
    frames = spread_frames(model, sources, min(options.frames, 16))
    spec = PosteriorSpec("dropout", folds=model.folds)
    return _store(
        model, spec, McDropout(), frames, [*map(model.to_input, frames)], {"frames": len(frames)}, None
    )


@torch.no_grad()
def _familiar_epistemic(model: Model, source: WeightSource, examples: Sequence[Tensor]) -> float:
    """The level that 98% of pixels stay under, on frames like the fitted ones."""
    samples = source.draw(model.network, 6, seed=0)
    levels = []
    for example in examples:
        mixer = Mixer()
        for sample in samples:
            mixer.add({LOGITS: run_sample(model.network, sample, example)})
        levels.append(mixer.result().epistemic.numpy())
    return float(np.quantile(levels, 0.98))


def _store(
    model: Model,
    spec: PosteriorSpec,
    source: WeightSource,
    frames: Sequence[np.ndarray],
    held_out: Sequence[Tensor],
    record: dict[str, Any],
    tensors: dict[str, Tensor] | None,
) -> Bundle:
    """The old calibration and weight set belonged to the old posterior, and go with it."""
    manifest = model.bundle.manifest
    if manifest.calibration.labelled:
        _log.warning("the old calibration does not hold for a new posterior; run 'dbnn calibrate' again")
    calibration = Calibration(max_epistemic=max(round(_familiar_epistemic(model, source, held_out), 4), 0.05))
    provenance = {
        key: value for key, value in manifest.provenance.items() if key not in ("calibrate", "samples")
    }
    manifest = replace(
        manifest, posterior=spec, calibration=calibration, provenance=provenance | {"fit": record}
    )
    ranges = measure_ranges(model.network, map(model.to_input, frames[:: max(1, len(frames) // 30)]))
    return Bundle.write(model.bundle.path, manifest, posterior=tensors, ranges=ranges or None, samples=None)
