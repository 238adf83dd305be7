"""Linear, Conv2d and ConvTranspose2d layers seen as independent blocks of the weight posterior.

A layer of g groups is g blocks W (m×n): output channels by (input channel, kernel row, kernel
column), with any bias as the last column. Everything is batched as g×m×n.

A transposed convolution takes each input position to a patch of the output. So its blocks are (output
channel, kernel row, kernel column) by input channel, and its bias, which fits no column, stays fixed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.model.networks.graph import watching

KINDS = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
MAX_FACTOR = 6000
"""The widest factor to decompose: one of this side takes 290 MB and about a minute."""


@dataclass(frozen=True)
class Layer:
    name: str
    module: Any
    """One of KINDS."""

    @property
    def _transposed(self) -> bool:
        return isinstance(self.module, nn.ConvTranspose2d)

    @property
    def has_bias(self) -> bool:
        return self.module.bias is not None and not self._transposed

    @property
    def parameters(self) -> dict[str, Tensor]:
        prefix = f"{self.name}." if self.name else ""
        own = {"weight": self.module.weight, "bias": self.module.bias if self.has_bias else None}
        return {prefix + key: value for key, value in own.items() if value is not None}

    @property
    def shape(self) -> tuple[int, int, int]:
        groups, weight = getattr(self.module, "groups", 1), self.module.weight
        rows, columns = len(weight) // groups, weight[0].numel()
        return (groups, columns, rows) if self._transposed else (groups, rows, columns + self.has_bias)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Tensors shaped like the weight and the bias, as blocks."""
        if self._transposed:
            return parts[0].reshape(self.shape[0], -1, self.shape[1]).mT
        return torch.cat([part.reshape(*self.shape[:2], -1) for part in parts], dim=2)

    def split(self, blocks: Tensor) -> dict[str, Tensor]:
        """The inverse of ``join``, by parameter name."""
        parts = [blocks.mT] if self._transposed else blocks.split(self.module.weight[0].numel(), dim=2)
        return {
            name: part.reshape(like.shape).to(like.dtype)
            for (name, like), part in zip(self.parameters.items(), parts, strict=True)
        }

    @property
    def mean(self) -> Tensor:
        return self.join(list(self.parameters.values())).detach()

    def patches(self, inputs: Tensor, most: int, generator: torch.Generator) -> Tensor:
        """The inputs a_t of up to ``most`` random positions, g×T×n."""
        module = self.module
        if isinstance(module, nn.Conv2d):
            rows = F.unfold(_padded(module, inputs), module.kernel_size, module.dilation, 0, module.stride)
            rows = rows.transpose(0, 1).flatten(1).T
        else:
            rows = (inputs.movedim(1, -1) if self._transposed else inputs).flatten(0, -2)
        if len(rows) > most:
            rows = rows[torch.randperm(len(rows), generator=generator)[:most].to(rows.device)]
        rows = rows.reshape(len(rows), self.shape[0], -1).transpose(0, 1)
        return F.pad(rows, (0, 1), value=1.0) if self.has_bias else rows

    def positions(self, output_gradient: Tensor) -> Tensor:
        """The gradients g_t at every position, g×T×m."""
        module = self.module
        if self._transposed:
            output_gradient = F.unfold(
                output_gradient, module.kernel_size, module.dilation, module.padding, module.stride
            )
        if not isinstance(module, nn.Linear):
            output_gradient = output_gradient.movedim(1, -1)
        return output_gradient.reshape(-1, *self.shape[:2]).transpose(0, 1)


def _padded(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
    amounts: list[int] = []
    for axis in (1, 0):
        if isinstance(conv.padding, str):
            total = conv.dilation[axis] * (conv.kernel_size[axis] - 1) * (conv.padding == "same")
        else:
            total = 2 * conv.padding[axis]
        amounts += [total // 2, total - total // 2]
    return F.pad(inputs, amounts, "constant" if conv.padding_mode == "zeros" else conv.padding_mode)


def find_layers(
    network: nn.Module, example: Tensor, patterns: Sequence[str] = ("*",)
) -> tuple[list[Layer], dict[str, str]]:
    """The layers that get a posterior, and why each other module with weights does not.

    A pattern names a layer or a module above it, and may hold wildcards.
    """
    uses = Counter(id(value) for _, value in network.named_parameters(remove_duplicate=False))
    layers, skipped = [], {}
    for name, module in network.named_modules():
        own = dict(module.named_parameters(recurse=False))
        if not own:
            continue
        # A subclass or a parametrisation may compute something other than its weights say.
        is_plain = type(module).forward in [kind.forward for kind in KINDS] and "weight" in own
        if not isinstance(module, KINDS) or not is_plain:
            skipped[name] = f"a {type(module).__name__}"
        elif not any(fnmatchcase(name, p) or fnmatchcase(name, f"{p}.*") for p in patterns):
            skipped[name] = "not chosen"
        elif any(uses[id(value)] > 1 for value in own.values()):
            skipped[name] = "its weights are shared"
        elif max(Layer(name, module).shape[1:]) > MAX_FACTOR:
            skipped[name] = f"more than {MAX_FACTOR} inputs or outputs a position"
        else:
            layers.append(Layer(name, module))
    reached = _reached(network, example, layers)
    skipped |= {layer.name: "not called on the way to the output" for layer in layers if layer not in reached}
    return reached, skipped


def _reached(network: nn.Module, example: Tensor, layers: list[Layer]) -> list[Layer]:
    if not layers:
        return []
    with watching(network, [layer.name for layer in layers]) as called, tracking(layers) as weights:
        gradients = torch.autograd.grad(network(example).sum(), weights, allow_unused=True)
    unused = {id(weight) for weight, found in zip(weights, gradients, strict=True) if found is None}
    return [layer for layer in layers if layer.name in called and id(layer.module.weight) not in unused]


@contextmanager
def tracking(layers: Sequence[Layer]) -> Iterator[list[Tensor]]:
    """Record gradients for the layers' parameters, and put their flags back afterwards."""
    parameters = [value for layer in layers for value in layer.parameters.values()]
    before = [value.requires_grad for value in parameters]
    try:
        with torch.enable_grad():
            yield [value.requires_grad_() for value in parameters]
    finally:
        for value, flag in zip(parameters, before, strict=True):
            value.requires_grad_(flag)
