"""Makes the model that a manifest's ``network`` entry describes, without its weights.

The kinds are ``builtin`` (name, options), ``factory`` (name as module:function, and any arguments),
``huggingface`` (config) and ``graph`` (steps, shape, output). Any of them may have a ``wiring``.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from operator import attrgetter
from types import ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor, nn

from dbnn_ros.model.networks.adapter import Wiring
from dbnn_ros.model.networks.dinov2 import DinoSegmenter
from dbnn_ros.model.networks.lowered import Lowered
from dbnn_ros.model.networks.resnet import ResNetSegmenter
from dbnn_ros.model.networks.unet import BayesianUNet
from dbnn_ros.util.errors import BundleError

ARCHITECTURES: dict[str, Any] = {"resnet18": ResNetSegmenter, "unet": BayesianUNet, "dinov2": DinoSegmenter}


def build(network: Mapping[str, Any], classes: int) -> nn.Module:
    kind = network.get("kind")
    try:
        if kind == "builtin":
            return ARCHITECTURES[network["name"]](classes, **network["options"])
        if kind == "factory":
            return call_factory(network["name"], network.get("arguments", {}))
        if kind == "graph":
            return Lowered(network["steps"], network["shape"], network["output"])
        if kind == "huggingface":
            transformers = import_transformers()
            config = transformers.AutoConfig.for_model(**network["config"])
            return transformers.AutoModelForSemanticSegmentation.from_config(config)
    except (KeyError, TypeError, ValueError) as error:
        raise BundleError(f"cannot build the manifest's {kind} network: {error!r}") from error
    raise BundleError(f"the manifest's network is of the unknown kind {kind!r}")


def wiring_of(network: Mapping[str, Any]) -> Wiring:
    try:
        return Wiring(**network.get("wiring", {}))
    except TypeError as error:
        raise BundleError(f"the manifest's wiring is not of this release: {error}") from error


def call_factory(name: str, arguments: Mapping[str, Any]) -> nn.Module:
    """An argument named ``a.b`` is the attribute ``b`` of the argument ``a``, as of an argparse Namespace."""
    module, _, attribute = name.partition(":")
    try:
        factory = attrgetter(attribute)(import_module(module))
    except Exception as error:  # Importing runs the user's code.
        raise BundleError(
            f"cannot import the model's factory {name} ({error}); install its package, or add "
            "its folder to PYTHONPATH"
        ) from error
    given: dict[str, Any] = {}
    for key, value in arguments.items():
        outer, dot, inner = key.partition(".")
        if dot:
            value = SimpleNamespace(**vars(given.get(outer, SimpleNamespace())), **{inner: value})
        given[outer] = value
    try:
        model = factory(**given)
    except Exception as error:
        raise BundleError(
            f"{name}() failed ({error!r}); give it what it takes with --arg NAME=VALUE"
        ) from error
    if not isinstance(model, nn.Module):
        raise BundleError(f"{name}() returned a {type(model).__name__}, not a torch.nn.Module")
    return model


def import_transformers() -> ModuleType:
    try:
        return import_module("transformers")
    except ImportError as error:
        raise BundleError("a Hugging Face model needs: pip install transformers") from error


def load_weights(model: nn.Module, state: Mapping[str, Tensor], origin: str) -> None:
    """Load every tensor, or say which do not fit."""
    own = model.state_dict()
    missing = [key for key in own if key not in state and not key.endswith("num_batches_tracked")]
    extra = [key for key in state if key not in own]
    reshaped = [
        f"{key} is {tuple(state[key].shape)}, not {tuple(own[key].shape)}"
        for key in own
        if key in state and state[key].shape != own[key].shape
    ]
    broken = [key for key, value in state.items() if value.is_floating_point() and value.isnan().any()]
    kinds = {"missing": missing, "unexpected": extra, "of another shape": reshaped, "with NaN": broken}
    problems = [f"{len(keys)} {kind} ({'; '.join(keys[:3])})" for kind, keys in kinds.items() if keys]
    if problems:
        raise BundleError(f"the tensors of {origin} do not fit the model: {', '.join(problems)}")
    model.load_state_dict(state, strict=False)
