"""Reads a user's weights file without running anything in it."""

from __future__ import annotations

import pickle
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from dbnn_ros.errors import BundleError

_CONTAINERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
_PREFIXES = ("module.", "_orig_mod.", "model.", "net.")


def read_checkpoint(path: Path, names: Collection[str]) -> dict[str, Tensor]:
    """The tensors, out of the usual wrappings and with the prefix that best matches ``names``."""
    if not path.is_file():
        raise BundleError(f"the weights file {path} does not exist")
    try:
        with path.open("rb") as file:
            safetensors = file.read(9)[8:] == b"{"
        content = load_file(path) if safetensors else torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise BundleError(
            f"{path} is damaged, or holds Python objects, which are not loaded; save "
            "model.state_dict() instead"
        ) from error
    except Exception as error:  # Zip, pickle and safetensors readers each have their own.
        cause = str(error).partition(". ")[0]
        raise BundleError(f"{path} is truncated or damaged, or is no weights file ({cause})") from error

    while isinstance(content, Mapping):
        inner = next((content[key] for key in _CONTAINERS if isinstance(content.get(key), Mapping)), None)
        if inner is None:
            break
        content = inner
    items = content.items() if isinstance(content, Mapping) else ()
    forms = [{str(key): value for key, value in items if isinstance(value, Tensor)}]
    if not forms[0]:
        raise BundleError(f"{path} holds no state_dict, at the top or under any of {', '.join(_CONTAINERS)}")
    for form in forms:  # It grows as prefixes come off.
        for prefix in _PREFIXES:
            if any(key.startswith(prefix) for key in form):
                forms.append({key.removeprefix(prefix): value for key, value in form.items()})
    return max(forms, key=lambda form: sum(key in names for key in form))
