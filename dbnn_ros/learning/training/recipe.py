"""The choices that make one training run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """``augment`` is ``light`` (exposure, colour, blur and noise) or ``strong``, which adds shadows,
    worn ground, other cameras and pasted objects. ``street`` adds to that what a road vehicle
    meets: distant objects, and pavements as worn as the road. ``indoor`` adds other floors, cables, legs,
    solids and pits. ``precision`` is that of the passes; weights stay fp32.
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
    views: int = 0
    """How many augmented crops a frozen backbone or a teacher's bundle encodes, once, to be learnt from."""
    patch: int = 0
    """With a frozen backbone, the side in input pixels that one of its tokens covers."""

    @property
    def options(self) -> dict[str, int]:
        """The network's own arguments."""
        return {"width": self.width} | ({"patch": self.patch} if self.patch else {})

    @classmethod
    def of(cls, architecture: str = "resnet18", **given: Any) -> Recipe:
        """An architecture's usual recipe, with the given choices in place of its own."""
        return cls(architecture, **_USUAL.get(architecture, {}) | given)


_USUAL: dict[str, dict[str, Any]] = {
    "dinov2": {
        "width": 32,
        "size": (476, 364),
        "steps": 3000,
        "batch": 8,
        "crop": 280,
        "learning_rate": 3e-3,
        "views": 2000,
        "patch": 14,
    }
}
