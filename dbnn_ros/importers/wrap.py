"""Wraps a trained segmentation model as a bundle."""

from __future__ import annotations

import copy
import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dbnn_ros.bundle.manifest import Manifest, parse_input
from dbnn_ros.bundle.store import Bundle, check_new_bundle
from dbnn_ros.classes import MAX_CLASSES, Classes
from dbnn_ros.errors import BundleError
from dbnn_ros.importers.checkpoints import read_checkpoint
from dbnn_ros.importers.huggingface import read_huggingface
from dbnn_ros.networks.adapter import Logits
from dbnn_ros.networks.build import build, call_factory, load_weights
from dbnn_ros.networks.input import InputSpec

_log = logging.getLogger(__name__)


def import_model(
    model: nn.Module | str,
    out: str | os.PathLike[str],
    *,
    factory: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    classes: Classes | Sequence[str] | None = None,
    size: tuple[int, int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    overwrite: bool = False,
) -> Bundle:
    """Store ``model``, which takes RGB as ``(rgb / 255 - mean) / std`` at ``size`` (width, height).

    It is a ``module:factory`` with a ``weights`` file, a Hugging Face name or folder, or a
    trained module. A bundle holds no code, so a module needs a ``factory`` that builds its like
    with no arguments; by default that is its class.
    """
    check_new_bundle(Path(out), overwrite)
    spec, names = InputSpec(), None
    if isinstance(model, nn.Module):
        factory = factory or f"{type(model).__module__}:{type(model).__qualname__}"
        if factory.startswith("__main__:"):
            raise BundleError(f"the node could not import {factory}; move it to a module of its own")
        network: dict[str, Any] = {"kind": "factory", "name": factory}
        module = copy.deepcopy(model).cpu()
    elif ":" in model and not Path(model).exists():
        if "/" in model or ".py:" in model:
            raise BundleError(f"{model} is a path; name the module as Python would: package.module:factory")
        if weights is None:
            raise BundleError(f"{model} needs its trained weights: pass --weights FILE")
        network, module = {"kind": "factory", "name": model}, call_factory(model)
    elif Path(model).is_file():
        raise BundleError(f"{model} is a file; name what builds the model: module:factory --weights {model}")
    elif weights is not None and "/" not in model and not Path(model).is_dir():
        raise BundleError(f"{model} has no colon; --weights goes with module:factory")
    else:
        module, network, names, spec = read_huggingface(model)
    if weights is not None:
        load_weights(module, read_checkpoint(Path(weights), module.state_dict()), str(weights))

    for name, values in (("mean", mean), ("std", std)):
        if values is not None and any(value > 1 for value in values):
            raise BundleError(f"the {name} is of RGB in 0 to 1; divide {tuple(values)} by 255")
    given = {"mean": mean, "std": std} | dict(zip(("width", "height"), size or (), strict=False))
    try:
        spec = parse_input(asdict(spec) | {key: value for key, value in given.items() if value is not None})
    except ValueError as error:
        raise BundleError(str(error)) from error
    logits = _probe(module, spec)
    manifest = Manifest(network, spec, _classes(classes or names, logits.shape[1]))

    try:
        rebuilt = build(network, len(manifest.classes))
        load_weights(rebuilt, module.state_dict(), "the module")
    except BundleError as error:
        raise BundleError(
            f"{error}. The model is built anew when a bundle loads, so pass factory='module:function', "
            "naming a function that builds it with no arguments"
        ) from error
    if not torch.allclose(_probe(rebuilt, spec), logits, atol=1e-4, rtol=1e-4):
        raise BundleError(
            "the rebuilt model gives other logits than the original; is part of it random in eval "
            "mode, or set outside its state_dict?"
        )
    return Bundle.write(Path(out), manifest, weights=module.state_dict())


@torch.no_grad()
def _probe(module: nn.Module, spec: InputSpec) -> torch.Tensor:
    try:
        logits = Logits(module).float().eval()(spec.probe())
    except BundleError:
        raise
    except Exception as error:  # The user's code.
        raise BundleError(
            f"the model fails on an RGB input of {spec.width}x{spec.height} ({error}); "
            "pass the --size that it takes"
        ) from error
    if not logits.isfinite().all():
        raise BundleError("the model gives NaN or infinite logits")
    if logits.min() >= 0 and torch.allclose(logits.sum(dim=1), torch.ones(1), atol=1e-4):
        raise BundleError("the model returns probabilities; it must return logits, so leave its softmax out")
    if logits.min() >= 0 and logits.max() <= 1:
        _log.warning("every output lies between 0 and 1; if the model ends in a sigmoid, leave that out")
    return logits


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
