"""ONNX's operators in PyTorch. Parameters have the names that ONNX gives its inputs and attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Ints = Sequence[int]

_UNARY = ("Abs", "Cos", "Erf", "Exp", "Floor", "IsNaN", "Log", "Neg", "Reciprocal", "Sin", "Sqrt")
_BINARY = ("Add", "Div", "Greater", "Less", "MatMul", "Mul", "Pow", "Sub")
"""PyTorch has these under the same names."""
_WHOLE_TYPES = {2: torch.uint8, 6: torch.int32, 7: torch.int64, 9: torch.bool}


def pad(
    x: Tensor,
    pads: Ints,
    mode: str = "constant",
    value: float = 0,
    constant_value: float = 0,
    axes: Ints = (),
) -> Tensor:
    """``pads`` has every axis's start, and then every axis's end."""
    axes = [axis % x.ndim for axis in axes] or list(range(x.ndim))
    by_axis = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    first = min([axis for axis, ends in by_axis.items() if any(ends)] + [x.ndim - 2])
    amounts = [amount for axis in reversed(range(first, x.ndim)) for amount in by_axis.get(axis, (0, 0))]
    if mode == "constant":
        return F.pad(x, amounts, value=value or constant_value)
    return F.pad(x, amounts, {"edge": "replicate", "wrap": "circular"}.get(mode, mode))


def _max_pool(
    x: Tensor,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Tensor:
    if pads[:2] != pads[2:]:
        x, pads = pad(x, pads, value=-torch.inf, axes=(2, 3)), (0, 0)
    return F.max_pool2d(x, [*kernel_shape], [*strides], [*pads[:2]], [*dilations], bool(ceil_mode))


def _average_pool(
    x: Tensor,
    kernel_shape: Ints,
    pads: Ints,
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Tensor:
    if max(dilations) > 1:
        raise NotImplementedError("dilated average pooling")
    pool = partial(F.avg_pool2d, kernel_size=kernel_shape, stride=strides, ceil_mode=bool(ceil_mode))  # type: ignore[arg-type]
    if pads[:2] == pads[2:]:
        return pool(x, padding=pads[:2], count_include_pad=bool(count_include_pad))  # type: ignore[arg-type]
    mean = pool(pad(x, pads, axes=(2, 3)))
    return mean if count_include_pad else mean / pool(pad(torch.ones_like(x[:, :1]), pads, axes=(2, 3)))


def _resize(
    x: Tensor,
    shape: Ints,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    scales: Sequence[float] = (),
    **_: Any,
) -> Tensor:
    """``shape`` is the output's, which the lowering works out from its scales or sizes."""
    rule, sides = coordinate_transformation_mode, list(shape[2:])
    if x.ndim == 4 and x.shape[1] == shape[1] and not scales:
        if mode != "nearest" and rule in ("half_pixel", "pytorch_half_pixel", "align_corners"):
            kind = "bicubic" if mode == "cubic" else "bilinear"
            return F.interpolate(x, sides, mode=kind, align_corners=rule == "align_corners")
        if (mode, rule, nearest_mode) == ("nearest", "asymmetric", "floor"):
            return F.interpolate(x, sides)
    for axis, (old, new) in enumerate(zip(map(int, x.shape), shape, strict=True)):
        if old == new:
            continue
        at = torch.arange(new, device=x.device)
        span = old * scales[axis] if scales else new
        centres = {"asymmetric": at * old / span, "align_corners": at * (old - 1) / max(new - 1, 1)}
        half_pixel = (at + 0.5) * old / span - 0.5 * (rule != "tf_half_pixel_for_nn")
        places = centres.get(rule, half_pixel).clamp(0, old - 1)
        if mode == "nearest":
            shift = 0.5 * nearest_mode.startswith("round")
            up = nearest_mode in ("ceil", "round_prefer_floor")
            x = x.index_select(axis, ((places - shift).ceil() if up else (places + shift).floor()).long())
        else:
            below, above = (x.index_select(axis, index.long()) for index in (places.floor(), places.ceil()))
            share = (places - places.floor()).to(x.dtype).view(-1, *[1] * (x.ndim - 1 - axis))
            x = below + (above - below) * share
    return x


def _slice(x: Tensor, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        length = int(x.shape[axis])
        start, stop, step = slice(*bounds).indices(length)
        if step < 0:
            x, start, stop, step = x.flip(axis), length - 1 - start, length - 1 - stop, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, stop, step),)]
    return x


def _reduce(
    how: Callable[..., Tensor], x: Tensor, axes: Ints = (), keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if not axes and noop_with_empty_axes:
        return x
    return how(x, dim=tuple(axes or range(x.ndim)), keepdim=bool(keepdims))


def _gemm(a: Tensor, b: Tensor, c: Any = 0, alpha: float = 1, beta: float = 1, **flags: int) -> Tensor:
    return alpha * ((a.t() if flags.get("transA") else a) @ (b.t() if flags.get("transB") else b)) + beta * c


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.reshape(1, blocksize**2, -1, *x.shape[2:]).transpose(1, 2).reshape(x.shape)
    return F.pixel_shuffle(x, blocksize)


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, indices.reshape(-1) % int(x.shape[axis]))
    return picked.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """PyTorch's exporter writes adaptive pooling with this."""
    if batch_dims:
        raise NotImplementedError("GatherND with batch dimensions")
    sides = [int(side) for side in x.shape[: int(indices.shape[-1])]]
    flat = torch.zeros_like(indices[..., 0])
    for axis, side in enumerate(sides):
        flat = flat * side + indices[..., axis] % side
    return _gather(x.flatten(0, len(sides) - 1), flat)


def _reshape(x: Tensor, shape: Ints, **_: Any) -> Tensor:
    """``shape`` is the output's. This serves for every operator that only changes a shape."""
    return x.reshape(*shape)


OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in (*_UNARY, *_BINARY)},
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _reshape),
    "AveragePool": _average_pool,
    "Cast": lambda x, to, **_: (
        x.to(_WHOLE_TYPES[to]) if to in _WHOLE_TYPES else x if x.is_floating_point() else x.float()
    ),
    "Clip": lambda x, min=None, max=None: x if min is None and max is None else x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "DepthToSpace": _depth_to_space,
    "Einsum": lambda *parts, equation: torch.einsum(equation, *parts),
    "Elu": lambda x, alpha=1.0: F.elu(x, alpha),
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(*shape),
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Gelu": lambda x, approximate="none": F.gelu(x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(dim=(2, 3), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(dim=(2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": F.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: F.group_norm(
        x, len(scale), scale, bias, epsilon
    ),
    "LayerNormalization": lambda x, scale, bias=None, epsilon=1e-5, **_: F.layer_norm(
        x, [int(side) for side in scale.shape], scale, bias, epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "MaxPool": _max_pool,
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Mish": F.mish,
    "Not": torch.logical_not,
    "PRelu": lambda x, slope: (
        F.prelu(x, slope.reshape(-1)) if slope.shape[-2:] == (1, 1) else torch.where(x < 0, x * slope, x)
    ),
    "Pad": pad,
    "ReduceL2": partial(_reduce, torch.linalg.vector_norm),
    "ReduceMax": partial(_reduce, torch.amax),
    "ReduceMean": partial(_reduce, torch.mean),
    "ReduceMin": partial(_reduce, torch.amin),
    "ReduceSum": partial(_reduce, torch.sum),
    "Relu": torch.relu,
    "Resize": _resize,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * F.elu(x, alpha),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Softplus": F.softplus,
    "Split": lambda x, split, axis=0, **_: x.split(split, axis),
    "Sum": lambda *parts: reduce(torch.add, parts),
    "Tanh": torch.tanh,
    "Tile": lambda x, repeats: x.repeat(*repeats),
    "Transpose": lambda x, perm=(): x.permute(*(perm or reversed(range(x.ndim)))),
    "Where": torch.where,
}
