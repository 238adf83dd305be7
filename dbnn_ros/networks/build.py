"""Makes the model that a manifest's ``network`` entry describes, without its weights.

The kinds are ``builtin`` (name, options), ``factory`` (name as module:function) and
``huggingface`` (config).
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from dbnn_ros.errors import BundleError
from dbnn_ros.networks.resnet import ResNetSegmenter
from dbnn_ros.networks.unet import BayesianUNet

ARCHITECTURES: dict[str, Any] = {"resnet18": ResNetSegmenter, "unet": BayesianUNet}


def build(network: Mapping[str, Any], classes: int) -> nn.Module:
    kind = network.get("kind")
    try:
        if kind == "builtin":
            return ARCHITECTURES[network["name"]](classes, **network["options"])
        if kind == "factory":
            return call_factory(network["name"])
        if kind == "huggingface":
            transformers = import_transformers()
            config = transformers.AutoConfig.for_model(**network["config"])
            return transformers.AutoModelForSemanticSegmentation.from_config(config)
    except (KeyError, TypeError, ValueError) as error:
        raise BundleError(f"cannot build the manifest's {kind} network: {error!r}") from error
    raise BundleError(f"the manifest's network is of the unknown kind {kind!r}")


def call_factory(name: str) -> nn.Module:
    module, _, attribute = name.partition(":")
    try:
        factory: Any = import_module(module)
        for part in attribute.split("."):
            factory = getattr(factory, part)
    except Exception as error:  # Importing runs the user's code.
        raise BundleError(
            f"cannot import the model's factory {name} ({error}); install its package, or add "
            "its folder to PYTHONPATH"
        ) from error
    try:
        model = factory()
    except Exception as error:
        raise BundleError(f"{name}() failed ({error!r}); a factory takes no arguments") from error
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
