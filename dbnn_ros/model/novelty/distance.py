"""How far a pixel's features lie from those of every class (Lee et al., NeurIPS 2018).

Each class is a Gaussian with its own mean μ_c and a covariance Σ that all share. With z = Σ^-½ x and
m_c = Σ^-½ μ_c, the squared Mahalanobis distance to the nearest class is |z|² + min_c (|m_c|² - 2 m_c·z).
Both products are 1×1 convolutions, and the first runs on each map before it is enlarged.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.model.networks.resnet import upsample_like

_MOST_DIMENSIONS = 512
"""Wider features keep only their strongest directions."""
_RIDGE = 0.01
"""Added to Σ, as a share of its mean diagonal, so that a dead channel does not decide everything."""
_LEAST_CELLS = 20
"""A class that is predicted in fewer has no reliable mean, and is never the nearest."""
_NEVER = 1e3


class Distance(nn.Module):
    """Gives the log of the squared distance, in deviations from its mean on familiar frames."""

    def __init__(self, channels: Sequence[int], classes: int) -> None:
        super().__init__()
        self._channels = list(channels)
        dimensions = min(sum(channels), _MOST_DIMENSIONS)
        self.whiten = nn.ModuleList(nn.Conv2d(count, dimensions, 1) for count in channels)
        self.classes = nn.Conv2d(dimensions, classes, 1)
        self.standardise = nn.Conv2d(1, 1, 1)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        z = self.whiten[0](features[0])
        for whiten, coarser in zip(self.whiten[1:], features[1:], strict=True):
            z = z + upsample_like(whiten(coarser), z)
        squared = (z * z).sum(dim=1, keepdim=True) + self.classes(z).amin(dim=1, keepdim=True)
        return self.standardise(squared.clamp_min(1e-2).log())

    @torch.no_grad()
    def fit(self, passes: Iterable[tuple[Sequence[Tensor], Tensor]]) -> None:
        """From the features and the logits of familiar frames. The classes are those predicted."""
        classes, width = self.classes.out_channels, sum(self._channels)
        counts, sums = torch.zeros(classes).double(), torch.zeros(classes, width).double()
        products = torch.zeros(width, width).double()
        for features, logits in passes:
            rows = torch.cat([upsample_like(part, features[0]) for part in features], dim=1)[0].flatten(1).T
            size = features[0].size(2), features[0].size(3)
            labels = F.adaptive_avg_pool2d(logits, size).argmax(dim=1).flatten().cpu()
            counts += torch.bincount(labels, minlength=classes)
            sums.index_add_(0, labels, rows.cpu().double())
            products += (rows.T @ rows).cpu()
        means, centre = sums / counts.clamp_min(1)[:, None], sums.sum(dim=0) / counts.sum()
        variances, directions = torch.linalg.eigh((products - means.T @ sums) / counts.sum())
        dimensions = self.classes.in_channels
        # Dividing by the dimensions keeps the squares near 1, well inside half precision.
        scales = (dimensions * (variances.clamp_min(0) + _RIDGE * variances.mean() + 1e-12)).rsqrt()
        whitening = (directions * scales).T[-dimensions:]
        weights, offsets = whitening.split(self._channels, dim=1), centre.split(self._channels)
        for layer, weight, mean in zip(self.whiten, weights, offsets, strict=True):
            set_linear(layer, weight, -weight @ mean)
        centres = (means - centre) @ whitening.T
        rare = counts < counts.max().clamp_max(_LEAST_CELLS)
        centres[rare] = 0
        set_linear(self.classes, -2 * centres, centres.square().sum(dim=1) + _NEVER * rare)
        set_linear(self.standardise, torch.ones(1, 1), torch.zeros(1))

    @torch.no_grad()
    def fit_scale(self, passes: Iterable[Sequence[Tensor]]) -> None:
        """After ``fit``, from the features of other familiar frames."""
        values = torch.cat([self(features).flatten() for features in passes])
        spread = values.std().clamp_min(0.05)
        set_linear(self.standardise, 1 / spread, -values.mean() / spread)


@torch.no_grad()
def set_linear(layer: nn.Module, weight: Tensor, bias: Tensor) -> None:
    assert isinstance(layer, nn.Conv2d) and layer.bias is not None
    layer.weight.copy_(weight.reshape(layer.weight.shape))
    layer.bias.copy_(bias.reshape(layer.bias.shape))
