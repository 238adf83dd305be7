"""Chooses N and τ without labels: their ratio by the evidence, their size by the samples' effect."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from dbnn_ros.model.networks.graph import hooked
from dbnn_ros.posterior.curvature import Curvature
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.layers import Layer
from dbnn_ros.posterior.sources import Gaussian, Inf, WeightSample
from dbnn_ros.util.errors import BundleError

G = TypeVar("G", bound=Gaussian)

_TEMPERING = 10.0
"""With the evidence's own τ, the spread gathers in a few directions that unfamiliar scenes may miss."""
_DEEP_STRIDE, _EARLY = 14, 300.0
"""The stride from which a map is deep, and how many times as precise the prior is before that."""


def evidence_tau(layers: Sequence[Layer], curvatures: Mapping[str, Curvature], n: float) -> float:
    """The fixed point τ = (P - τ·tr Σ) / |W|² of the Laplace evidence, on the EFB spectrum."""
    spectrum = n * torch.cat([curvatures[layer.name].efb.flatten() for layer in layers])
    norm = max(sum(float(layer.mean.square().sum()) for layer in layers), 1e-12)
    tau = 1.0
    for _ in range(30):
        tau = max(float((spectrum / (spectrum + tau)).sum()) / norm, 1e-8)
    return tau


def layer_priors(
    layers: Sequence[Layer], curvatures: Mapping[str, Curvature], n: float, tau: float
) -> dict[str, float]:
    """Each layer's own τ, as a multiple of the shared ``tau``.

    Folded batch norms leave the layers' weights at very different scales, above all in depthwise
    networks. The limits are for a layer with no curvature, or with all weights at zero.
    """
    own = {layer.name: evidence_tau([layer], curvatures, n) / tau for layer in layers}
    return {name: _TEMPERING * min(max(ratio, 0.01), 100) for name, ratio in own.items()}


@torch.no_grad()
def narrowed_early(priors: Mapping[str, float], network: nn.Module, probe: Tensor) -> dict[str, float]:
    """With a far narrower prior for the layers that run before the network's maps have become coarse.

    Those see edges and textures, which every scene has. Their noise costs accuracy everywhere, and for the
    same cost, noise in the deep layers tells an unfamiliar scene several times as clearly.
    """
    order: list[tuple[str, bool]] = []

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], _output: Tensor) -> None:
        """A linear layer's positions are a transformer's tokens. A pooled vector is no map."""
        channels = inputs[0].size(-1 if isinstance(layer, nn.Linear) else 1)
        order.append((name, 4 < inputs[0].numel() / channels <= probe[0, 0].numel() / _DEEP_STRIDE**2))

    with hooked(network, priors, note):
        network(probe)
    first_deep = next((index for index, (_, deep) in enumerate(order) if deep), 0)
    early = {name for name, _ in order[:first_deep]}
    return {name: prior * (_EARLY if name in early else 1) for name, prior in priors.items()}


def widened(posterior: G, factor: float) -> G:
    """The posterior whose samples lie ``factor`` times as far from the mean."""
    if isinstance(posterior, Inf):  # The shift that the offsets undo is of second order.
        offsets = {name: factor**2 * value for name, value in posterior.offsets.items()}
        posterior = replace(posterior, offsets=offsets)
    return replace(posterior, n=posterior.n / factor**2, tau=posterior.tau / factor**2)


@torch.no_grad()
def match_divergence(
    posterior: G, network: nn.Module, examples: Sequence[Tensor], target: float, seed: int = 0
) -> tuple[G, float]:
    """Scale a posterior until KL(trained ‖ sample) is ``target`` nats a pixel on ``examples``.

    Returns it with the divergence reached. This sets the spread; it does not calibrate.
    """
    samples = posterior.draw(network, 8, seed)
    trained = dict(network.named_parameters())
    references = [network(example).log_softmax(dim=1) for example in examples]

    def divergence(factor: float) -> float:
        values = []
        for index in range(max(len(examples), len(samples))):
            far, which = samples[index % len(samples)].tensors, index % len(examples)
            near = {name: trained[name].lerp(far[name].to(trained[name]), factor) for name in far}
            log_q = run_sample(network, WeightSample(near), examples[which]).log_softmax(dim=1)
            values.append((references[which].exp() * (references[which] - log_q)).sum(dim=1).mean())
        return float(torch.stack(values).mean().nan_to_num(1e6, 1e6).clamp(1e-12, 1e6))

    # The divergence grows as factor² while it is small. Where it grows faster, that guess overshoots to and
    # fro, so bisection takes over once the target has been passed.
    low, high, factor = 1e-6, 1e4, 1.0
    reached = divergence(factor)
    sides = set()
    for _ in range(30):
        if abs(math.log(reached / target)) < 0.05:
            break
        low, high = (factor, high) if reached < target else (low, factor)
        guess = factor * math.sqrt(target / reached)
        sides.add(reached < target)
        factor = guess if len(sides) == 1 and low < guess < high else math.sqrt(low * high)
        reached = divergence(factor)
    if reached > 2 * target:
        raise BundleError(
            f"the posterior's samples stay {reached:.3g} nats a pixel from the trained network, and cannot "
            f"be brought to {target}; check that the model gives the same result twice"
        )
    return widened(posterior, factor), reached
