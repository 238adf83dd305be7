"""Models as a user would write them, outside the package."""

from collections import namedtuple

import numpy as np
import torch
from torch import nn

from dbnn_ros.learning.training.losses import segmentation_loss


class Net(nn.Module):
    """Grouped, depthwise and dilated convolutions, batch and layer norm, and Linear over tokens."""

    def __init__(self, classes=11, wrap=lambda logits: logits):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.mix = nn.Sequential(
            nn.Conv2d(8, 8, 3, 2, 1, groups=8), nn.Conv2d(8, 12, 3, 2, 2, 2, groups=2), nn.Dropout2d(0.2)
        )
        self.norm, self.head, self.wrap = nn.LayerNorm(12), nn.Linear(12, classes), wrap

    def forward(self, x):
        tokens = self.mix(self.stem(x)).permute(0, 2, 3, 1)
        return self.wrap(self.head(self.norm(tokens)).permute(0, 3, 1, 2))


def as_tuple():
    return Net(wrap=lambda logits: (logits, logits.mean()))


def as_dict():
    return Net(wrap=lambda logits: {"aux": -logits, "out": logits})


def as_named_tuple():
    return Net(wrap=lambda logits: namedtuple("Outputs", "aux out")(-logits, logits))


def binary():
    return Net(1)


def widest():
    return Net(254)


def too_wide():
    return Net(255)


def classifier():
    return Net(wrap=lambda logits: logits.mean((2, 3)))


def softmaxed():
    return Net(wrap=lambda logits: logits.softmax(1))


def aux_first():
    return Net(wrap=lambda logits: [-logits, logits])


def colour_coded():
    """Tells red from black by the first channel alone."""
    layer = nn.Conv2d(3, 2, 1, bias=False)
    layer.weight.data = torch.tensor([[3.0, 0, 0], [-3.0, 0, 0]])[..., None, None]
    return layer


class Hourglass(nn.Module):
    """A skip connection, pooling of both kinds, PReLU, a transposed convolution and a computed size."""

    def __init__(self, depth=3):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(depth, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.PReLU(8))
        self.deep = nn.Sequential(
            nn.MaxPool2d(3, 2, 1),
            nn.Conv2d(8, 8, 3, 1, 1, groups=2),
            nn.Hardswish(),
            nn.Conv2d(8, 16, 3, 2, 1),
            nn.ReLU(),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Sigmoid())
        self.mix, self.up = nn.Conv2d(24, 8, 1), nn.ConvTranspose2d(8, 11, 3, 2, 1, 1)

    def forward(self, x):
        fine = self.down(x)
        deep = self.deep(fine)
        deep = nn.functional.interpolate(
            deep * self.gate(deep), fine.shape[2:], mode="bilinear", align_corners=True
        )
        return self.up(self.mix(torch.cat([fine, deep], 1)).relu())


class Around(nn.Module):
    def __init__(self, inner, before=lambda x: x, after=lambda y: y):
        super().__init__()
        self.inner, self.before, self.after = inner, before, after

    def forward(self, x):
        return self.after(self.inner(self.before(x)))


class Tokens(nn.Module):
    """A vision transformer with a class token."""

    def __init__(self):
        super().__init__()
        self.patches, self.first = nn.Conv2d(3, 16, 8, 8), nn.Parameter(torch.zeros(1, 1, 16))
        self.blocks = nn.Sequential(
            *(nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU()) for _ in range(3))
        )
        self.head = nn.Linear(16, 11)

    def forward(self, x):
        grid = self.patches(x)
        tokens = self.blocks(torch.cat([self.first, grid.flatten(2).transpose(1, 2)], 1))
        return self.head(tokens[:, 1:]).transpose(1, 2).reshape(1, 11, *grid.shape[2:])


class Moody(nn.Module):
    """Fails on a reddish frame, runs out of memory on a greenish one, and gives NaN on a bluish one."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 4, 4)

    def forward(self, x):
        means = x.mean((0, 2, 3))
        red, green, blue = (means - means.mean() > 1.2).tolist()
        if red:
            raise RuntimeError("a layer broke")
        if green:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return self.conv(x) * (float("nan") if blue else 1.0)


def briefly_trained(model, drive, steps=8):
    images = torch.from_numpy(np.stack([rgb for rgb, _ in drive[:4]])).permute(0, 3, 1, 2) / 64 - 2
    labels = torch.from_numpy(np.stack([truth for _, truth in drive[:4]])).long()
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(steps):
        output = model.train()(images)
        optimiser.zero_grad()
        segmentation_loss(getattr(output, "logits", output), labels).backward()
        optimiser.step()
    return model.eval()
