"""A small decoder that learns, from pasted objects, to tell a thing from the scene around it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.model.networks.resnet import upsample_like
from dbnn_ros.util.classes import ANOMALY, VOID

_WIDTH = 32


class Head(nn.Module):
    """Takes maps from the coarsest to the finest, and gives a logit at the size of the last."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(nn.Conv2d(count, _WIDTH, 1) for count in channels)
        self.context = nn.Conv2d(_WIDTH, _WIDTH, 3, padding=3, dilation=3)
        self.mix = nn.ModuleList(nn.Conv2d(_WIDTH, _WIDTH, 3, padding=1) for _ in channels[1:-1])
        self.last = nn.Sequential(
            nn.Conv2d(_WIDTH, _WIDTH // 2, 1), nn.ReLU(), nn.Conv2d(_WIDTH // 2, 1, 3, padding=1)
        )

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        coarsest, *finer = (lateral(part) for lateral, part in zip(self.lateral, features, strict=True))
        x = coarsest + self.context(coarsest.relu())
        for index, part in enumerate(finer):
            x = part + upsample_like(self.mix[index](x.relu()) + x if index < len(self.mix) else x, part)
        return self.last(x.relu())

    @torch.no_grad()
    def absorb(self, means: Sequence[Tensor], deviations: Sequence[Tensor]) -> None:
        """Having learnt from standardised channels, take them as they come."""
        for lateral, mean, deviation in zip(self.lateral, means, deviations, strict=True):
            assert isinstance(lateral, nn.Conv2d) and lateral.bias is not None
            lateral.weight /= deviation
            lateral.bias -= (lateral.weight * mean).sum(dim=(1, 2, 3))


def anomaly_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy of logits N×1×h×w for being an anomaly, with void left out.

    Anomalous pixels count for more where few lie together, or large objects would drown small ones.
    """
    size = scores.size(2), scores.size(3)
    target = F.adaptive_avg_pool2d((labels == ANOMALY).float()[:, None], size)
    known = F.adaptive_avg_pool2d((labels != VOID).float()[:, None], size)
    crowding = F.avg_pool2d(target, 9, 1, 4)
    weights = known * (1 + target / (crowding + 0.1))
    return F.binary_cross_entropy_with_logits(scores, target, weights)
