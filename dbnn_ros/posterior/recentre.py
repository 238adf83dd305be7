"""Moves a posterior's mean so that its samples scatter around the trained network's prediction.

Weight noise passes through ReLUs, which turn part of it into a shift that every sample shares and no
mixture averages away. In narrow, depthwise networks that shift can be half of the divergence. A
linearised Laplace predictive has none, at the price of a second pass; here the biases take it out.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from dbnn_ros.model.networks.graph import hooked
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.layers import Layer
from dbnn_ros.posterior.sources import Inf, WeightSample

STEPS = 80
_RATE = 0.006
"""A step's size, as a share of the layer's deviation in output."""


def shared_divergence(
    network: nn.Module, pair: Sequence[WeightSample], example: Tensor, offsets: dict[str, Tensor]
) -> Tensor:
    """KL(trained ‖ the mean logits of a mirrored pair), in which first-order noise has cancelled."""
    with torch.no_grad():
        reference = network(example).log_softmax(dim=1)
    moved = [
        {name: value.to(example.device) + offsets.get(name, 0) for name, value in s.tensors.items()}
        for s in pair
    ]
    logits = torch.stack([run_sample(network, WeightSample(tensors), example) for tensors in moved])
    return (reference.exp() * (reference - logits.mean(dim=0).log_softmax(dim=1))).sum(dim=1).mean()


@torch.enable_grad()
def recentred(posterior: Inf, network: nn.Module, examples: Iterable[Tensor], seed: int = 0) -> Inf:
    """Fit an offset to every bias, with no labels. ``examples`` gives an input for each of STEPS."""
    samples = replace(posterior, offsets={}).draw(network, 16, seed)
    inputs = iter(examples)
    head = next(inputs)
    spreads = _output_spreads(network, posterior.layer_names(), head)
    offsets = {name: torch.zeros_like(network.get_parameter(name), requires_grad=True) for name in spreads}
    if not offsets:
        return posterior
    groups = [{"params": [offset], "lr": _RATE * spreads[name]} for name, offset in offsets.items()]
    optimiser = torch.optim.Adam(groups, eps=1e-6)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, STEPS)
    for step, example in enumerate(chain([head], inputs)):
        first = 2 * step % len(samples)
        optimiser.zero_grad()
        shared_divergence(network, samples[first : first + 2], example, offsets).backward()
        optimiser.step()
        schedule.step()
    return replace(posterior, offsets={name: value.detach().cpu() for name, value in offsets.items()})


@torch.no_grad()
def _output_spreads(network: nn.Module, layers: Sequence[str], example: Tensor) -> dict[str, float]:
    """By the name of each layer's bias."""
    spreads: dict[str, float] = {}
    biased = [name for name in layers if Layer(name, network.get_submodule(name)).has_bias]
    with hooked(network, biased, lambda name, _, __, y: spreads.update({f"{name}.bias": float(y.std())})):
        network(example)
    return spreads
