"""The variance of a pixel's logits under the posterior, from one pass.

For the last layer that has a posterior, it is xᵀ Σ x, where x is that layer's input on this frame. Σ is
taken from fixed draws, which makes it one more convolution. Earlier layers add variance too. They are
allowed for by one factor, which is measured with the weight set.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dbnn_ros.model.networks.graph import LOGITS, Maps, Scorer
from dbnn_ros.model.networks.resnet import upsample_like
from dbnn_ros.posterior.layers import Layer
from dbnn_ros.posterior.sources import Gaussian, WeightSource

VARIANCE = "variance"
"""The name of the map, which holds a logarithm."""
_DRAWS = 48


class LastLayerVariance(Scorer):
    """It ``is_whole`` if no other layer has a posterior."""

    reads_inputs = True

    def __init__(self, name: str, module: nn.Conv2d, source: Gaussian) -> None:
        super().__init__()
        self.layers, self.is_whole = (name,), len(source.layer_names()) == 1
        layer, draw, generator = Layer(name, module), source.sampler(name), torch.Generator().manual_seed(0)
        draws, count = torch.cat([draw(generator) for _ in range(_DRAWS)]), module.out_channels
        if count > 1:  # What all classes share changes no probability.
            draws = (draws - draws.mean(dim=1, keepdim=True)) * math.sqrt(count / (count - 1))
        rows = draws[torch.arange(_DRAWS), torch.arange(_DRAWS) % count].float()
        norm = float(rows.square().sum(dim=1).mean().sqrt()) or 1.0  # Half precision needs values near 1.
        self._log_scale, self.conv = 2 * math.log(norm), copy.deepcopy(module)
        weight, *bias = (rows / norm).split(module.weight[0].numel(), dim=1)
        self.conv.weight = nn.Parameter(weight.reshape(_DRAWS, *module.weight.shape[1:]).clone(), False)
        self.conv.bias = nn.Parameter(bias[0][:, 0].clone(), False) if layer.has_bias else None

    @classmethod
    def of(cls, network: nn.Module, source: WeightSource, classes: int) -> LastLayerVariance | None:
        """None for a source with no such layer, such as dropout or an ensemble."""
        if not isinstance(source, Gaussian):
            return None
        names = set(source.layer_names())
        convolutions = [(n, m) for n, m in network.named_modules() if isinstance(m, nn.Conv2d)]
        found = [(name, conv) for name, conv in convolutions if name in names and conv.groups == 1]
        found.sort(key=lambda entry: entry[1].out_channels == classes)
        return cls(*found[-1], source) if found else None

    def forward(self, inputs: Sequence[Any], image: Tensor, logits: Tensor) -> Tensor:
        shifts = self.conv(inputs[0])
        variance = (shifts * shifts).mean(dim=1, keepdim=True).clamp(1e-4, 6e4)
        return upsample_like(variance.log() + self._log_scale, logits)


def log_factor(passes: Sequence[Maps]) -> float:
    """How far the variance between these passes over one picture exceeds that of their last layer."""
    shifts = torch.stack([maps[LOGITS] for maps in passes])
    shifts = shifts - shifts.mean(dim=0)
    whole = float(shifts.var(dim=1).mean())
    return math.log(max(whole, 1e-12) / float(torch.stack([maps[VARIANCE] for maps in passes]).exp().mean()))


def information(logits: Tensor, log_variance: Tensor) -> Tensor:
    """The mutual information between a pixel's label and the weights, in nats.

    It is ½ log(1 + σ² g), as for a Gaussian measurement, where g is the Gini impurity 1 - Σ p².
    """
    impurity = (1 - logits.softmax(dim=0).square_().sum(dim=0)).clamp_min(0)
    return (log_variance.clamp_max(20).exp() * impurity).log1p() / 2
