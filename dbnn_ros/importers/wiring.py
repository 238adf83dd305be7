"""Works out how a model takes its picture, and what its output is."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn

from dbnn_ros.images.resize import Size
from dbnn_ros.io.manifest import parse_input
from dbnn_ros.model.networks.adapter import CHANNELS, USUAL_KEYS, Wiring, outputs_of
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.util.errors import BundleError

AS_BYTES = InputSpec(mean=(0.0,) * 3, std=(1 / 255,) * 3)
_NO_SIGNAL = 1e-12
"""Outputs that are all below this are taken for logits of zero, since no trained sigmoid gets so low."""

_log = logging.getLogger(__name__)


@dataclass
class Origin:
    """A model as its owner has it. With no ``network`` entry to build it from, it is stored as a graph.

    ``shape`` is what it declares of its input, with 0 for what is free. ``input`` and ``channels`` are set
    where it says how pictures are prepared.
    """

    module: nn.Module
    network: dict[str, Any] | None = None
    shape: tuple[int, ...] = (0, 0, 0, 0)
    input: InputSpec | None = None
    channels: str | None = None
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Preparation:
    """What the user says of the input: (byte × scale − mean) / std, in the model's own channel order."""

    size: Size | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    scale: float | None = None
    channels: str | None = None
    layout: str | None = None


def describe_input(origin: Origin, given: Preparation) -> tuple[InputSpec, Wiring]:
    shape = origin.shape
    if len(shape) != 4:
        raise BundleError(f"the model's input has the shape {shape}; it must be a batch of pictures")
    last = given.layout == "nhwc" if given.layout else shape[3] in (1, 3) and shape[1] not in (1, 3)
    depth, height, width = (shape[3], shape[1], shape[2]) if last else shape[1:]
    channels = given.channels or origin.channels or ("grey" if depth == 1 else "rgb")
    if channels not in CHANNELS or given.layout not in (None, "nchw", "nhwc"):
        raise BundleError(f"channels must be one of {', '.join(CHANNELS)}, and the layout nchw or nhwc")
    if depth not in (0, 1 if channels == "grey" else 3):
        raise BundleError(f"the model's input has {depth} channels, which is not a picture in {channels}")
    spec = origin.input or InputSpec()
    size = given.size or (width or spec.width, height or spec.height)
    if width not in (0, size[0]) or height not in (0, size[1]):
        raise BundleError(f"the model's input is fixed at {width}x{height}; leave --size out")
    mean, std = _normalisation(spec, given, channels)
    if origin.input is None and origin.network is None and not (given.mean or given.std or given.scale):
        _log.warning("assuming ImageNet's mean and deviation; see --mean, --std, --scale and --channels")
    try:
        spec = parse_input({"width": size[0], "height": size[1], "mean": mean, "std": std})
    except ValueError as error:
        raise BundleError(str(error)) from error
    return spec, Wiring(channels, last)


def _normalisation(usual: InputSpec, given: Preparation, channels: str) -> list[list[float]]:
    """The mean and deviation of RGB in 0 to 1. With a ``scale``, they are 0 and 1 unless given."""
    if given.scale is not None and not given.scale > 0:
        raise BundleError(f"the scale must be above 0, not {given.scale}")
    found = []
    for name, neutral in (("mean", 0.0), ("std", 1.0)):
        values = getattr(given, name)
        if values is None and given.scale is None:
            own = list(getattr(usual, name))
            found.append([sum(own) / 3] * 3 if channels == "grey" else own)
            continue
        values = list(values or [neutral])
        if len(values) not in (1, 3) or (channels == "grey" and len(set(values)) > 1):
            raise BundleError(f"the {name} needs one number, or one for each channel")
        if given.scale is None and max(values) > 1:
            raise BundleError(
                f"the {name} is of pixels in 0 to 1; divide {tuple(values)} by 255, or pass --scale 1"
            )
        values = values * 3 if len(values) == 1 else values
        values = [value / (255 * given.scale) for value in values] if given.scale else values
        found.append(values[::-1] if channels == "bgr" else values)
    return found


def choose_output(output: Any, asked: str | None, is_graph: bool) -> str | None:
    """The name to store, or None where there is nothing to choose. A choice is logged."""
    found = outputs_of(output)
    if asked is not None:
        if asked not in found:
            raise BundleError(f"the model has no output '{asked}'; it has {_listed(found)}")
        return asked
    maps = {name: value for name, value in found.items() if value.ndim >= 3}
    usual = next((key for key in USUAL_KEYS if key in maps), None)
    if len(maps) > 1:
        several = f"the model has several outputs: {_listed(maps)}"
        if usual is None and (is_graph or isinstance(output, dict)):
            raise BundleError(f"{several}. Choose one with --output NAME")
        _log.warning(f"{several}. Taking {usual or 'the first'}; --output names another")
    return (usual or next(iter(maps), None)) if len(found) > 1 else None


def _listed(outputs: dict[str, Tensor]) -> str:
    return ", ".join(f"{name} {tuple(value.shape)}" for name, value in outputs.items())


def with_output_layout(wiring: Wiring, output: Any, spec: InputSpec) -> Wiring:
    """The classes are last if the two axes before them have the picture's shape, and the last two do not."""
    shape = wiring.pick(output).shape

    def misfit(rows: int, columns: int) -> float:
        return abs(rows - columns * spec.height / spec.width) / max(rows, 1)

    if len(shape) == 3:
        return replace(wiring, output_last=misfit(shape[1], shape[2]) < 0.1)
    if len(shape) != 4:
        return wiring
    first, last = misfit(shape[2], shape[3]), misfit(shape[1], shape[2])
    return replace(wiring, output_last=wiring.input_last if first == last else last < first and first > 0.1)


def closing_of(scores: Tensor) -> str | None:
    """softmax or sigmoid, if the numbers N×C×h×w are probabilities."""
    if scores.min() < 0 or not _NO_SIGNAL < scores.max() <= 1 + 1e-3:
        return None
    return "softmax" if len(scores[0]) > 1 and (scores.sum(dim=1) - 1).abs().max() < 1e-2 else "sigmoid"
