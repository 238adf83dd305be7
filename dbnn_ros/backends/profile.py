"""How much memory a pass needs."""

from __future__ import annotations

from contextlib import ExitStack

import torch
from torch import Tensor, nn


@torch.no_grad()
def largest_map(network: nn.Module, image: Tensor) -> int:
    """The most numbers that one convolution or linear layer gives."""
    sizes = [0]
    with ExitStack() as hooks:
        for layer in network.modules():
            if type(layer) in (nn.Conv2d, nn.ConvTranspose2d, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(lambda _, __, y: sizes.append(y.numel())))
        network(image)
    return max(sizes)
