"""Finds a model's weights in a trainer's checkpoint, without running anything in it."""

from __future__ import annotations

import logging
import pickle
import re
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from dbnn_ros.importers.torch_files import archive_kind
from dbnn_ros.util.errors import BundleError

_USUAL = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "weights")
_WRAPPERS = ("module", "_orig_mod")
"""What DataParallel and torch.compile put into a name."""
_MOST_STAND_INS = 64
_NAMES_GLOBALS = torch.__version__ >= "2.6"
"""Whether ``safe_globals`` takes (object, name) pairs. Torch's version string compares as a version."""

_log = logging.getLogger(__name__)


def read_checkpoint(path: Path, own: Mapping[str, Tensor], key: str | None = None) -> dict[str, Tensor]:
    """The tensors that have the names of ``own``, under whatever prefix. ``key`` chooses among several."""
    stored = {_unwrapped(name): value for name, value in _tensors(_load(path), "", set())}
    if not stored:
        raise BundleError(
            f"{path} holds no tensors by name; if it is a whole pickled model, save model.state_dict()"
        )
    names = {_unwrapped(name): name for name in own}
    needed = {name for name in names if not name.endswith("num_batches_tracked")}
    matches = Counter(prefix for name in stored for prefix, rest in _splits(name) if rest in needed)
    whole = [prefix for prefix, count in matches.items() if count == len(needed)]
    nearest = [prefix for prefix, _ in matches.most_common(1)] or [""]
    prefix = _choose(path, whole, key, stored, needed) if whole else nearest[0]
    inside = {name.removeprefix(prefix): value for name, value in stored.items() if name.startswith(prefix)}
    if whole:
        # A stray tensor inside one of the model's own parts means another architecture, and is refused later.
        parts = {name.partition(".")[0] for name in names}
        inside = {name: value for name, value in inside.items() if name.partition(".")[0] in parts}
        kept = {prefix + name for name in inside}
        depths = {name: prefix.count(".") + 1 if name.startswith(prefix) else 2 for name in stored}
        if left := Counter(".".join(name.split(".")[: depths[name]]) for name in stored if name not in kept):
            listed = ", ".join(f"{name} ({count})" for name, count in list(left.items())[:8])
            _log.warning(f"left out {left.total()} tensors that the model does not have: {listed}")
    return {names.get(name, name): value for name, value in inside.items()}


def _choose(
    path: Path, whole: list[str], key: str | None, stored: dict[str, Tensor], needed: set[str]
) -> str:
    """Among prefixes that each hold a whole model."""
    listed = ", ".join(prefix[:-1] or "''" for prefix in whole)
    if key is not None:
        wanted = [prefix for prefix in whole if prefix[:-1] == _unwrapped(key).strip(".")]
        wanted = wanted or [prefix for prefix in whole if f".{_unwrapped(key).strip('.')}." in f".{prefix}"]
        if len(wanted) != 1:
            raise BundleError(
                f"--weights-key '{key}' names none, or several, of the models in {path}: {listed}"
            )
        return wanted[0]
    if all(stored[prefix + name].equal(stored[whole[0] + name]) for prefix in whole[1:] for name in needed):
        return whole[0]
    usual = [prefix for prefix in whole if set(prefix.split(".")[:-1]) <= set(_USUAL)]
    usual.sort(key=lambda prefix: [_USUAL.index(part) for part in prefix.split(".")[:-1]])
    plain = usual[:1] or [prefix for prefix in whole if "ema" not in re.split(r"[\W_]", prefix.lower())]
    several = f"{path} holds several sets of weights: {listed}"
    if len(plain) != 1:
        raise BundleError(f"{several}. Choose one with --weights-key")
    _log.warning(f"{several}. Taking {plain[0][:-1]}; --weights-key names another")
    return plain[0]


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _splits(name: str) -> Iterator[tuple[str, str]]:
    for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
        yield name[:start], name[start:]


def _tensors(content: Any, prefix: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor) and prefix:
        yield prefix[:-1], content
    elif isinstance(content, (Mapping, list, tuple)) and id(content) not in seen:
        seen.add(id(content))
        for key, part in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _tensors(part, f"{prefix}{key}.", seen)


def _stand_in() -> type:
    """What a checkpoint gets in place of a class or function that it names. Calling it gives a plain dict."""
    return type("StandIn", (), {"__new__": lambda *_, **__: OrderedDict()})


def _load(path: Path) -> Any:
    if not path.is_file():
        raise BundleError(f"the weights file {path} does not exist")
    if kind := archive_kind(path):
        raise BundleError(f"{path} is a whole {kind} model; import it as MODEL, with no --weights")
    with path.open("rb") as file:
        safetensors = file.read(9)[8:] == b"{"
    allowed = _numpy_parts()
    if not _NAMES_GLOBALS:
        allowed = [part for part in allowed if not isinstance(part, tuple)]
    guard = getattr(torch.serialization, "safe_globals", lambda _: nullcontext())
    while True:
        try:
            with guard(allowed):
                return load_file(path) if safetensors else torch.load(path, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            named = re.search(r"GLOBAL (\S+) was not an allowed global", str(error))
            if not (named and _NAMES_GLOBALS) or len(allowed) > len(_numpy_parts()) + _MOST_STAND_INS:
                culprit = re.search(r"GLOBAL (\S+)", str(error))
                what = f"asks to run {culprit[1]}" if culprit else "is damaged, or holds Python objects"
                newer = "" if _NAMES_GLOBALS else ", or import it with torch 2.6 or later"
                raise BundleError(
                    f"{path} {what}, and is not loaded; save model.state_dict() instead{newer}"
                ) from error
            allowed.append((_stand_in(), named[1]))
        except Exception as error:  # Zip, pickle and safetensors readers each have their own.
            cause = str(error).partition(". ")[0]
            raise BundleError(f"{path} is truncated or damaged, or is no weights file ({cause})") from error


def _numpy_parts() -> list[Any]:
    """What rebuilds plain numbers and arrays, under its names in NumPy 1 and 2."""
    builders = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.empty(0).__reduce__()[0]}
    homes = ("numpy.core.multiarray", "numpy._core.multiarray")
    named = [(builder, f"{home}.{name}") for name, builder in builders.items() for home in homes]
    return [*named, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bhilqBHILQefdU"}]
