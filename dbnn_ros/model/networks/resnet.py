"""The default network: three stages of ResNet-18 under a light top-down decoder."""

from __future__ import annotations

import torch.nn.functional as F
from torch import Tensor, nn


def conv_block(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Convolution, batch normalisation and ReLU."""
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def upsample_like(coarse: Tensor, fine: Tensor) -> Tensor:
    return F.interpolate(coarse, size=fine.shape[2:], mode="bilinear", align_corners=False)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return branch.add_(self.downsample(x)).relu_()


class _Encoder(nn.Module):
    """Parameter names are those of the published ImageNet checkpoints."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = self._stage(width, width, 1)
        self.layer2 = self._stage(width, 2 * width, 2)
        self.layer3 = self._stage(2 * width, 4 * width, 2)

    @staticmethod
    def _stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
        return nn.Sequential(_Residual(inputs, outputs, stride), _Residual(outputs, outputs))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        stride4 = self.layer1(self.maxpool(self.bn1(self.conv1(x)).relu_()))
        stride8 = self.layer2(stride4)
        return stride4, stride8, self.layer3(stride8)


class ResNetSegmenter(nn.Module):
    """Logits at a quarter of the input's size.

    ResNet-18's fourth stage holds three quarters of its weights, and a running node keeps
    many copies of every weight. A narrow branch at stride 32 supplies the context instead.
    """

    imagenet_weights = "timm/resnet18.a1_in1k"
    frozen_when_pretrained = ("encoder.conv1", "encoder.bn1")
    deepest, last = "encoder.layer3", "fuse4"

    def __init__(self, classes: int, width: int = 64, dropout: float = 0.1) -> None:
        super().__init__()
        wide, middle, narrow = 2 * width, 3 * width // 2, 3 * width // 4
        self.encoder, self.deepest_channels = _Encoder(width), 4 * width
        self.lateral16 = conv_block(4 * width, wide, 1)
        self.context = nn.Sequential(
            conv_block(wide, wide, stride=2), conv_block(wide, wide), conv_block(wide, wide, 3, 1, 2)
        )
        self.fuse16 = nn.Sequential(nn.Dropout2d(dropout), conv_block(wide, middle))
        self.lateral8 = conv_block(wide, middle, 1)
        self.fuse8 = nn.Sequential(nn.Dropout2d(dropout), conv_block(middle, width))
        self.lateral4 = conv_block(width, width, 1)
        self.fuse4 = conv_block(width, narrow)
        self.classifier = nn.Conv2d(narrow, classes, 1)

    def forward(self, image: Tensor) -> Tensor:
        stride4, stride8, stride16 = self.encoder(image)
        x = self.lateral16(stride16)
        x = self.fuse16(x + upsample_like(self.context(x), x))
        x = self.fuse8(self.lateral8(stride8) + upsample_like(x, stride8))
        x = self.fuse4(self.lateral4(stride4) + upsample_like(x, stride4))
        return self.classifier(x)
