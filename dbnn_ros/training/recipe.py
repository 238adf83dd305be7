"""The choices that make one training run."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """``augment`` is ``light`` (exposure, colour, blur and noise) or ``strong``, which adds shadows,
    worn ground, other cameras and pasted objects. ``precision`` is that of the passes; weights stay fp32.
    """

    architecture: str = "resnet18"
    width: int = 64
    pretrained: bool = True
    size: tuple[int, int] = (480, 360)
    steps: int = 3900
    batch: int = 6
    crop: int = 288
    learning_rate: float = 1.5e-3
    check_every: int = 300
    seed: int = 0
    augment: str = "strong"
    precision: str = "fp32"
