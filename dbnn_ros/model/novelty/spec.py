"""What a bundle's manifest says about its novelty model."""

from __future__ import annotations

from dataclasses import dataclass

from dbnn_ros.model.novelty.taps import Tap

NOVELTY = "novelty"
"""The name of the map, and of the bundle's file."""


@dataclass(frozen=True)
class NoveltySpec:
    """The head reads every one of ``taps``, which go from coarse to fine. The distance reads those at
    the indices ``compared``, which go from fine to coarse. With none compared, the model is the anomaly
    head that was trained with the network.
    """

    taps: tuple[Tap, ...]
    compared: tuple[int, ...]

    def __post_init__(self) -> None:
        if not (self.compared or len(self.taps) in (1, 2)) or set(self.compared) - set(range(len(self.taps))):
            raise ValueError("the novelty entry does not describe feature maps; run 'dbnn fit' again")
