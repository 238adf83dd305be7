"""The Bayesian U-Net of the DBNN paper."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.model.networks.resnet import conv_block, upsample_like


def _stage(*channels: int) -> nn.Sequential:
    return nn.Sequential(*map(conv_block, channels, channels[1:]))


class BayesianUNet(nn.Module):
    """A VGG-16 encoder with batch norm, its mirror as decoder, and logits at the input's size.

    Six dropout layers follow the stages that see the smallest maps: the encoder's last three
    and the decoder's first three. It is trained from scratch, as in the paper.
    """

    imagenet_weights = None
    frozen_when_pretrained = ()
    deepest, last = "encoder.4", "decoder.4"

    def __init__(self, classes: int, width: int = 64, dropout: float = 0.5) -> None:
        super().__init__()
        a, b, c, d = width, 2 * width, 4 * width, 8 * width
        self.deepest_channels = d
        down = [(3, a, a), (a, b, b), (b, c, c, c), (c, d, d, d), (d, d, d, d)]
        up = [(2 * d, d, d, d), (2 * d, d, d, c), (2 * c, c, c, b), (2 * b, b, a), (2 * a, a)]
        self.encoder = nn.ModuleList(_stage(*channels) for channels in down)
        self.decoder = nn.ModuleList(_stage(*channels) for channels in up)
        self.encoder_dropout = nn.ModuleList(
            nn.Dropout(dropout) if index >= 2 else nn.Identity() for index in range(5)
        )
        self.decoder_dropout = nn.ModuleList(
            nn.Dropout(dropout) if index < 3 else nn.Identity() for index in range(5)
        )
        self.classifier = nn.Conv2d(a, classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage, dropout in zip(self.encoder, self.encoder_dropout, strict=True):
            skips.append(stage(x))
            x = dropout(F.max_pool2d(skips[-1], 2))
        for stage, dropout in zip(self.decoder, self.decoder_dropout, strict=True):
            skip = skips.pop()
            x = dropout(stage(torch.cat([skip, upsample_like(x, skip)], dim=1)))
        return self.classifier(x)
