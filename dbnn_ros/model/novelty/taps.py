"""Finds the layers of any network whose outputs show what a pixel looks like, and reads them as maps."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn

from dbnn_ros.model.networks.graph import hooked
from dbnn_ros.util.errors import BundleError, did_you_mean
from dbnn_ros.util.numbers import Count

_STRIDES = (4, 8, 16)
"""Of the encoder's maps that are wanted: fine for a small object, and coarse for a large one."""
_COARSEST = 64
"""Pixels a cell. A map that is coarser still is a global pooling, which says nothing of places."""
_CHANNELS = (4, 512)
"""A narrower map is a picture or a gate. A wider one costs much, so it is a last resort."""
_MOST_EXTRA_TOKENS = 8
"""Class and register tokens, which come before the patches."""


@dataclass(frozen=True)
class Tap:
    """A module's output. Its ``form`` is N×C×h×w, N×h×w×C, or N×T×C with a token every ``stride`` pixels."""

    layer: str
    channels: Count
    form: Annotated[str, Meta(pattern="^(planes|channels_last|tokens)$")] = "planes"
    stride: Count = 1

    def planes(self, output: Any, image: Tensor) -> Tensor:
        values = _first_tensor(output)
        assert values is not None
        if self.form == "tokens":
            rows, columns = _token_grid(int(values.shape[1]), image, self.stride) or (0, 0)
            return values[:, -rows * columns :].transpose(1, 2).reshape(-1, self.channels, rows, columns)
        return values.permute(0, 3, 1, 2) if self.form == "channels_last" else values


class _Candidate(NamedTuple):
    tap: Tap
    stride: float
    is_block: bool
    tensor_id: int


def _first_tensor(output: Any) -> Tensor | None:
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, (tuple, list)) and output:
        return _first_tensor(output[0])
    return output if isinstance(output, Tensor) and output.is_floating_point() else None


def _token_grid(tokens: int, image: Tensor, stride: int) -> tuple[int, int] | None:
    for rounded in (math.floor, math.ceil):
        rows, columns = (rounded(int(side) / stride) for side in image.shape[2:])
        if min(rows, columns) > 1 and 0 <= tokens - rows * columns <= _MOST_EXTRA_TOKENS:
            return rows, columns
    return None


def _as_map(name: str, output: Any, image: Tensor) -> tuple[Tap, float] | None:
    """The output as a map over the picture, with its stride, if it is one."""
    values, (height, width) = _first_tensor(output), image.shape[2:]
    if values is None or len(values) != 1:
        return None
    if values.ndim == 3:
        stride = next((s for s in range(1, _COARSEST) if _token_grid(values.shape[1], image, s)), None)
        return (Tap(name, values.shape[2], "tokens", stride), stride) if stride else None
    if values.ndim == 4:
        for form, order in (("planes", (1, 2, 3)), ("channels_last", (3, 1, 2))):
            channels, rows, columns = (values.shape[axis] for axis in order)
            has_its_shape = min(rows, columns) > 1 and abs(rows - columns * height / width) < 2
            if has_its_shape and width / columns < _COARSEST:
                return Tap(name, channels, form), width / columns
    return None


@torch.no_grad()
def _candidates(network: nn.Module, image: Tensor) -> list[_Candidate]:
    """In the order in which they finish. A module that runs twice has no one output, and is left out."""
    modules = {name: module for name, module in network.named_modules() if name}
    outputs: dict[str, list[Any]] = defaultdict(list)
    with hooked(network, modules, lambda name, _module, _inputs, output: outputs[name].append(output)):
        network(image)
    plain = {id(made[-1]) for made in outputs.values() if isinstance(made[-1], Tensor)}
    candidates = []
    for name, (output, *again) in outputs.items():
        tensor = id(_first_tensor(output))
        # A module that only hands its children's maps on, in a tuple, has none of its own.
        is_own = isinstance(output, Tensor) or tensor not in plain
        if is_own and not again and (found := _as_map(name, output, image)):
            candidates.append(_Candidate(*found, bool(list(modules[name].children())), tensor))
    return candidates


def named_taps(network: nn.Module, image: Tensor, layers: Sequence[str]) -> tuple[Tap, ...]:
    """The user's choice, by the names in their own model."""
    taps = {found.tap.layer.removeprefix("model."): found.tap for found in _candidates(network, image)}
    for layer in layers:
        if layer not in taps:
            some = ", ".join(list(taps)[:: len(taps) // 8 + 1])
            hint = did_you_mean(layer, taps) or f"; some that do are {some}"
            raise BundleError(
                f"the model has no module '{layer}' that runs once and gives a feature map{hint}"
            )
    return tuple(taps[layer] for layer in dict.fromkeys(layers))


def find_taps(network: nn.Module, image: Tensor, classes: int) -> tuple[tuple[Tap, ...], tuple[Tap, ...]]:
    """The maps for the head, and those of them for the distance.

    The distance takes the encoder's two deepest, which keep what the decoder has learnt to ignore. The
    head also takes its finest, and the last map before the logits.
    """
    candidates = _candidates(network, image)
    outermost = {c.tensor_id: c for c in candidates}  # A block and its last layer give the same tensor.
    found = [c for c in candidates if outermost[c.tensor_id] is c and c.tap.channels >= _CHANNELS[0]]
    while found and found[-1].tap.channels == classes:
        found.pop()
    if not found:
        raise BundleError("no module of the model gives a feature map")
    coarsest = max(candidate.stride for candidate in found)
    encoder = found[: max(index for index, c in enumerate(found) if c.stride == coarsest) + 1]
    strides = {candidate.stride for candidate in encoder}
    nearest = Counter(min(strides, key=lambda s: (abs(math.log(s / wanted)), -s)) for wanted in _STRIDES)
    chosen = []
    for stride, count in nearest.items():
        chosen += _spread_in_depth([c for c in encoder if c.stride == stride], count)
    return tuple(dict.fromkeys([*chosen, found[-1].tap])), tuple(chosen[-2:])


def _spread_in_depth(level: list[_Candidate], count: int) -> list[Tap]:
    """Of the widest maps at one stride: the last, or where it must serve for several strides, several."""
    level = [c for c in level if c.tap.channels <= _CHANNELS[1]] or level
    level = [c for c in level if c.is_block] or level
    widest = max(candidate.tap.channels for candidate in level)
    taps = [candidate.tap for candidate in level if candidate.tap.channels == widest]
    return list(dict.fromkeys(taps[math.ceil(len(taps) * (index + 1) / count) - 1] for index in range(count)))
