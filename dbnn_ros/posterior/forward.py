"""Runs a network under a weight sample, leaving its own weights untouched."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from dbnn_ros.posterior.sources import WeightSample


def dropout_layers(network: nn.Module) -> list[nn.Dropout | nn.Dropout2d]:
    return [m for m in network.modules() if isinstance(m, (nn.Dropout, nn.Dropout2d)) and 0 < m.p < 1]


def run_sample(network: nn.Module, sample: WeightSample, inputs: Tensor) -> Any:
    with ExitStack() as hooks:
        if sample.dropout_seed is not None:
            generator = torch.Generator(inputs.device).manual_seed(sample.dropout_seed)
            for layer in dropout_layers(network):
                hooks.enter_context(layer.register_forward_hook(partial(_drop, generator)))
        tensors = {name: value.to(inputs.device) for name, value in sample.tensors.items()}
        return functional_call(network, tensors, (inputs,), tie_weights=False)


def _drop(generator: torch.Generator, layer: nn.Dropout, _: tuple[Tensor, ...], output: Tensor) -> Tensor:
    shape = (*output.shape[:2], 1, 1) if isinstance(layer, nn.Dropout2d) else output.shape
    kept = torch.rand(shape, generator=generator, device=output.device) >= layer.p
    return output * (kept.to(output.dtype) / (1 - layer.p))
