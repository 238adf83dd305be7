"""The signals of novelty as one map in the graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.model.networks.graph import Scorer
from dbnn_ros.model.networks.resnet import upsample_like
from dbnn_ros.model.novelty.distance import Distance
from dbnn_ros.model.novelty.head import Head
from dbnn_ros.model.novelty.spec import NoveltySpec

_FINEST_STRIDE = 4
"""A finer map is pooled first. Its cost grows with its area, and it shows no more objects."""


class NoveltyScorer(Scorer):
    """The logit of novelty is ``blend`` · (head, distance, entropy, 1).

    The head knows what objects look like, and the distance knows what this network has not seen. The
    entropy of the classes is where the network itself hesitates.
    """

    blend: Tensor

    def __init__(self, spec: NoveltySpec, classes: int) -> None:
        super().__init__()
        self.spec, self.layers = spec, tuple(tap.layer for tap in spec.taps)
        self.head = Head([tap.channels for tap in spec.taps])
        self.distance = Distance([spec.taps[index].channels for index in spec.compared], classes)
        self.register_buffer("blend", torch.zeros(4))

    def features(self, outputs: Sequence[Any], image: Tensor) -> list[Tensor]:
        maps = []
        for tap, output in zip(self.spec.taps, outputs, strict=True):
            planes = tap.planes(output, image)
            excess = round(_FINEST_STRIDE * int(planes.shape[3]) / int(image.shape[3]))
            maps.append(F.avg_pool2d(planes, excess) if excess > 1 else planes)
        return maps

    def compared(self, features: Sequence[Tensor]) -> list[Tensor]:
        return [features[index] for index in self.spec.compared]

    def forward(self, outputs: Sequence[Any], image: Tensor, logits: Tensor) -> Tensor:
        features = self.features(outputs, image)
        head, distance = self.head(features), self.distance(self.compared(features))
        of_head, of_distance, of_entropy, offset = self.blend.unbind()
        learnt = of_head * upsample_like(head, logits) + of_distance * upsample_like(distance, logits)
        return learnt + of_entropy * entropy_share(logits) + offset


class AnomalyHead(Scorer):
    """The logit of novelty from a 1×1 convolution that learnt from pasted objects. A learnt model's has a
    second one, on the tokens.
    """

    def __init__(self, spec: NoveltySpec) -> None:
        super().__init__()
        self.layers, self.head = tuple(tap.layer for tap in spec.taps), nn.Conv2d(spec.taps[0].channels, 1, 1)
        self.token_head = nn.Conv2d(spec.taps[1].channels, 1, 1, bias=False) if spec.taps[1:] else None

    def forward(self, outputs: Sequence[Any], image: Tensor, logits: Tensor) -> Tensor:
        score = self.head(outputs[0])
        return score if self.token_head is None else score + upsample_like(self.token_head(outputs[1]), score)


def entropy_share(logits: Tensor) -> Tensor:
    """The entropy of the classes as a share of the most that it can be, N×1×h×w."""
    log_p = logits.log_softmax(dim=1)
    return -(log_p.exp() * log_p).sum(dim=1, keepdim=True) / math.log(int(logits.shape[1]))
