"""Wraps a trained segmentation model as a bundle."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.importers.checkpoints import read_checkpoint
from dbnn_ros.importers.origins import open_origin, require_onnx
from dbnn_ros.importers.wiring import (
    Preparation,
    choose_output,
    closing_of,
    describe_input,
    with_output_layout,
)
from dbnn_ros.io.manifest import Manifest
from dbnn_ros.io.store import Bundle, check_new_bundle
from dbnn_ros.model.networks.adapter import Logits, Wiring
from dbnn_ros.model.networks.build import build, load_weights
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.util.classes import MAX_CLASSES, Classes
from dbnn_ros.util.errors import BundleError

TOLERANCE = 1e-3
"""The most that any probability may differ from the original's."""
_HALF_PRECISION = 0.05
"""The same for an original that computes in 16 bits, while the bundle has 32."""

_log = logging.getLogger(__name__)


@torch.no_grad()
def import_model(
    model: nn.Module | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    factory: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    classes: Classes | Sequence[str] | None = None,
    size: tuple[int, int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    overwrite: bool = False,
    scale: float | None = None,
    channels: str | None = None,
    layout: str | None = None,
    output: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    weights_key: str | None = None,
    as_graph: bool = False,
    frames: Sequence[np.ndarray] = (),
) -> Bundle:
    """Store ``model``, which takes ``(byte * scale - mean) / std`` at ``size`` (width, height).

    It is an ONNX, TorchScript or ``torch.export`` file; ``file.py:Name`` or ``module:factory`` with a
    ``weights`` file; a Hugging Face name or folder; or a trained module. A bundle holds no code, so a
    module needs a ``factory`` that builds its like (by default, its class), unless it is stored
    ``as_graph``. The result is compared with the original on a fixed pattern and on ``frames``.
    """
    check_new_bundle(Path(out), overwrite)
    named = model if isinstance(model, nn.Module) else os.fspath(model)
    origin = open_origin(named, factory, arguments or {}, weights is not None)
    if as_graph:
        origin.network = None
    if weights is not None:
        trained = read_checkpoint(Path(weights).expanduser(), origin.module.state_dict(), weights_key)
        load_weights(origin.module, trained, str(weights))
    spec, wiring = describe_input(origin, Preparation(size, mean, std, scale, channels, layout))
    images = [spec.tensor(rgb) for rgb in (spec.probe_frame(), *frames)]
    first = _run(origin.module, wiring.feed(images[0]), spec)
    output = choose_output(first, output, is_graph=hasattr(origin.module, "proto"))
    theirs = with_output_layout(replace(wiring, output=output), first, spec)
    if origin.network is None:
        network, state, ours = _lowered(origin.module, theirs, spec, images[0])
    elif origin.network.get("name", "").startswith("__main__:"):
        raise BundleError(
            f"the node could not import {origin.network['name']}; move it to a module of its own, or pass "
            "as_graph=True"
        )
    else:
        network, state, ours = origin.network, origin.module.state_dict(), _undoing(theirs, first)
    network |= {"wiring": asdict(ours)} if ours != Wiring() else {}
    rebuilt = Logits(_rebuild(network, state), ours).float().eval()
    results = [_run(rebuilt, image, spec) for image in images]
    if not all(logits.isfinite().all() for logits in results):
        raise BundleError("the model gives NaN or infinite logits")
    manifest = Manifest(network, spec, _classes(classes or origin.names or None, results[0].shape[1]))
    gap = max(
        _gap(origin.module(theirs.feed(image)), theirs, logits)
        for image, logits in zip(images, results, strict=True)
    )
    if not gap <= (_HALF_PRECISION if getattr(origin.module, "is_half", False) else TOLERANCE):
        raise BundleError(
            f"the stored model's probabilities would differ from the original's by {gap:.2g}; is part of it "
            "random in eval mode, dependent on the picture's values, or set outside its state_dict?"
        )
    _log.info(f"the bundle's probabilities are within {gap:.1g} of the original's")
    return Bundle.write(Path(out), manifest, weights=state)


def _run(module: nn.Module, image: Tensor, spec: InputSpec) -> Any:
    try:
        return module(image)
    except BundleError:
        raise
    except Exception as error:  # The user's code.
        cause = (str(error).strip().splitlines() or [repr(error)])[-1][:300]
        raise BundleError(
            f"the model fails on an input of {spec.width}x{spec.height} ({cause}); "
            "pass the --size, --channels or --layout that it takes"
        ) from error


def _undoing(wiring: Wiring, output: Any) -> Wiring:
    undo = closing_of(wiring.scores(output))
    if undo:
        _log.info(f"the model ends in a {undo}, which is undone")
    return replace(wiring, undo=undo)


def _lowered(
    module: nn.Module, wiring: Wiring, spec: InputSpec, image: Tensor
) -> tuple[dict[str, Any], Mapping[str, Tensor], Wiring]:
    require_onnx()
    from dbnn_ros.importers.lowering import lower
    from dbnn_ros.importers.onnx_file import as_onnx

    given = wiring.feed(image)
    lowering = lower(*as_onnx(module, given, wiring.output), given)
    output = _run(_rebuild(lowering.network, lowering.weights).eval(), given, spec)
    ours = with_output_layout(replace(wiring, output=None), output, spec)
    if lowering.cut:
        _log.info(f"the model's closing {lowering.cut} is left out")
    return lowering.network, lowering.weights, ours if lowering.cut else _undoing(ours, output)


def _rebuild(network: Mapping[str, Any], state: Mapping[str, Tensor]) -> nn.Module:
    try:
        with torch.random.fork_rng(devices=[]):
            rebuilt = build(network, 0)
        load_weights(rebuilt, state, "the module")
    except BundleError as error:
        if network["kind"] != "factory":
            raise
        raise BundleError(
            f"{error}. The model is built anew when a bundle loads, so pass factory='module:function', "
            "naming a function that builds it, or as_graph=True"
        ) from error
    return rebuilt


def _gap(output: Any, wiring: Wiring, logits: Tensor) -> float:
    """The largest difference in a probability. Against labels, how far ours for them is behind our best."""
    ours = logits.softmax(dim=1)
    raw = wiring.pick(output)
    if not raw.float().frac().any():
        if raw.numel() == raw.shape[-2:].numel() > ours[0, 0].numel():
            ours = F.interpolate(ours, raw.shape[-2:])  # Its labels were enlarged after the arg-max.
        if raw.numel() == ours[0, 0].numel():
            return float((ours.amax(dim=1) - ours.gather(1, raw.long().view_as(ours[:, :1]))[:, 0]).max())
    scores = wiring.scores(output).float()
    if (closing := closing_of(scores)) == "sigmoid":
        return float((logits[:, -scores.size(1) :].sigmoid() - scores).abs().max())
    if not closing:
        scores = F.pad(scores, (0, 0, 0, 0, ours.size(1) - scores.size(1), 0)).softmax(dim=1)
    return float((ours - scores).abs().max())


def _classes(given: Classes | Sequence[str] | None, count: int) -> Classes:
    if count > MAX_CLASSES:
        raise BundleError(
            f"the model gives {count} classes, and at most {MAX_CLASSES} fit; its output must have "
            "the shape (batch, classes, height, width)"
        )
    if given is None:
        _log.warning("the classes have no names; give them with --classes FILE")
        given = [f"class_{index}" for index in range(count)]
    if not isinstance(given, Classes):
        try:
            given = Classes.named(given)
        except ValueError as error:
            raise BundleError(str(error)) from error
    if len(given) != count:
        raise BundleError(f"the model gives {count} classes, but {len(given)} are named")
    return given
