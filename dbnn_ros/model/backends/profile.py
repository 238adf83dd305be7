"""What a network's layers cost, and where to split a pass so that a burst can share its first part."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn

_LATE_SHARE = 0.2
"""Of a pass's multiplications: about a decoder's."""
_WORTH_SHARING = 0.25
"""If samples have this much of the pass in common, the trunk ends where they start to differ."""


@dataclass
class Profile:
    """``products`` has each layer's multiplications, in the order of their first calls.

    ``largest`` is the most numbers that one of them gives.
    """

    products: dict[str, int] = field(default_factory=dict)
    largest: int = 0

    @classmethod
    @torch.no_grad()
    def of(cls, network: nn.Module, image: Tensor) -> Profile:
        profile = cls()

        def count(name: str, layer: nn.Conv2d, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            uses = inputs[0] if isinstance(layer, nn.ConvTranspose2d) else output
            profile.products[name] = profile.products.get(name, 0) + uses.numel() * layer.weight[0].numel()
            profile.largest = max(profile.largest, output.numel())

        with ExitStack() as hooks:
            for name, layer in network.named_modules():
                if type(layer) in (nn.Conv2d, nn.ConvTranspose2d, nn.Linear):
                    hooks.enter_context(layer.register_forward_hook(partial(count, name)))
            network(image)
        return profile

    @property
    def total(self) -> int:
        return sum(self.products.values())

    def late(self, varied: Collection[str]) -> frozenset[str]:
        """The layers after the trunk, when those named ``varied`` differ between samples."""
        spent = dict(zip(self.products, accumulate(self.products.values(), initial=0), strict=False))
        shared = min((spent[name] for name in varied if name in spent), default=0)
        start = shared if shared >= _WORTH_SHARING * self.total else (1 - _LATE_SHARE) * self.total
        return frozenset(name for name in varied if spent.get(name, -1) >= start)
