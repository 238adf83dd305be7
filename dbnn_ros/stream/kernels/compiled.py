"""The operations of ``plain.py`` through ``kernels.c``, for a CPU. Each takes and gives the same.

The library is built when the package is installed, if there is a C compiler.
"""

from __future__ import annotations

import ctypes
import logging
from collections.abc import Sequence
from functools import cache, partial
from importlib.util import find_spec
from sys import modules
from types import ModuleType

import torch
from torch import Tensor

from dbnn_ros.images.resize import Size
from dbnn_ros.stream.kernels import plain
from dbnn_ros.stream.kernels.mixer import LEAST_LOGIT
from dbnn_ros.stream.kernels.plain import Detail
from dbnn_ros.util.threads import in_background

_MOST_BANDS, _LEAST_ROWS = 4, 32
"""A thinner band takes less time than waking a thread for it."""

_log = logging.getLogger(__name__)


@cache
def library() -> ctypes.CDLL | None:
    spec = find_spec(f"{__package__}._kernels")
    if spec is None:
        _log.info("the kernels are not compiled, so fusion is slower; install again with a C compiler")
        return None
    return ctypes.CDLL(spec.origin)


def kernels_for(values: Tensor) -> ModuleType:
    """This module where it can take ``values``, and else ``plain``."""
    usable = values.device.type == "cpu" and values.dtype == torch.float32 and library()
    return modules[__name__] if usable else plain


def _call(name: str, *arguments: Tensor | int | float | None) -> None:
    """Tensors go by their address, in the order of their axes."""
    kept = [value.contiguous() if isinstance(value, Tensor) else value for value in arguments]

    def in_c(value: Tensor | int | float | None) -> object:
        if value is None or isinstance(value, Tensor):
            return ctypes.c_void_p(None if value is None else value.data_ptr())
        return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_ssize_t(value)

    getattr(library(), name)(*map(in_c, kept))


def _call_by_rows(name: str, height: int, scratch: int, *arguments: Tensor | int | float | None) -> None:
    """Each thread takes a band of rows. The kernel gets its ``scratch`` floats first, and its band last."""
    bands = max(1, min(torch.get_num_threads(), _MOST_BANDS, height // _LEAST_ROWS))
    own, *others = (
        partial(_call, name, torch.empty(scratch), *arguments, height * i // bands, height * (i + 1) // bands)
        for i in range(bands)
    )
    started = [in_background(band) for band in others]
    own()
    for band in started:
        band.result()


def sharpen(planes: Tensor, amount: float) -> Tensor:
    out = planes.new_empty(planes.shape)
    _call("sharpen", planes, out, *planes.shape, float(amount))
    return out


def compose(flows: Tensor, step: Tensor) -> Tensor:
    _check_shapes([*flows, step])
    out = flows.new_empty(flows.shape)
    _call("compose", flows, step, out, len(flows), *step.shape[1:])
    return out


def mix(members: Sequence[Tensor], flows: Tensor, counts: Tensor, classes: int, trust_floor: float) -> Tensor:
    _check_shapes(members)
    _check_shapes([members[0][0], *(flow[0] for flow in flows)])
    members, (channels, height, width) = [member.contiguous() for member in members], members[0].shape
    out, scratch = members[0].new_empty(channels + 2, height, width), (2 * channels + 7) * width
    addresses = torch.tensor([member.data_ptr() for member in members])
    sizes = len(members), len(flows), classes, channels, height, width
    buffers = addresses, flows, counts, out
    _call_by_rows("mix_rows", height, scratch, *buffers, *sizes, float(trust_floor), LEAST_LOGIT)
    return out


def expand(
    logits: Tensor, temperature: float, safe: Sequence[int], size: Size, with_probabilities: bool = False
) -> Detail:
    (classes, _, columns), (width, height) = logits.shape, map(int, size)
    labels, out = torch.empty(height, width, dtype=torch.uint8), logits.new_empty(3, height, width)
    probabilities = logits.new_empty(classes, height, width) if with_probabilities else None
    scratch = (2 * classes + 3) * width + (classes + 1) * columns
    is_safe = logits.new_tensor([index in safe for index in range(classes)])
    buffers = logits, is_safe, labels, out, probabilities
    _call_by_rows(
        "expand_rows",
        height,
        scratch,
        *buffers,
        *logits.shape,
        height,
        width,
        float(temperature),
        LEAST_LOGIT,
    )
    return Detail(labels, out[0], out[1], out[2], probabilities)


def _check_shapes(maps: Sequence[Tensor]) -> None:
    """C would read past the end of a smaller one."""
    if len(shapes := {tuple(values.shape) for values in maps}) > 1:
        raise ValueError(f"the network's output changes its shape: {sorted(shapes)}")
