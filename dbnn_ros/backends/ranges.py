"""The range of each convolution's input and output, which int8 needs."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn


@torch.no_grad()
def measure_ranges(network: nn.Module, examples: Iterable[Tensor]) -> dict[str, Tensor]:
    """For each convolution: [[lowest input, highest input], [lowest output, highest output]]."""
    seen: dict[str, list[Tensor]] = {}

    def watch(name: str, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ends = torch.stack([torch.stack(tuple(values.aminmax())) for values in (inputs[0], output)])
        seen.setdefault(name, []).append(ends.cpu())

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if isinstance(module, nn.Conv2d):
                hooks.enter_context(module.register_forward_hook(partial(watch, name)))
        for example in examples:
            network(example)
    stacked = {name: torch.stack(ends) for name, ends in seen.items()}
    return {
        name: torch.stack([ends[..., 0].amin(dim=0), ends[..., 1].amax(dim=0)], dim=1)
        for name, ends in stacked.items()
    }
