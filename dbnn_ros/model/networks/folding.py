"""Folds batch normalisation into the convolution before it, in any model."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

Fold = tuple[str, str]


def fold(network: nn.Module, folds: Iterable[Fold]) -> nn.Module:
    """Merge each (convolution, batch norm) pair in place."""
    for conv_name, norm_name in folds:
        conv, norm = network.get_submodule(conv_name), network.get_submodule(norm_name)
        if not isinstance(conv, nn.Conv2d) or not isinstance(norm, (nn.BatchNorm2d, nn.SyncBatchNorm)):
            raise AttributeError(f"{conv_name} and {norm_name} are no convolution and batch norm")
        assert norm.running_mean is not None and norm.running_var is not None
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        parent, _, child = norm_name.rpartition(".")
        setattr(network.get_submodule(parent), child, nn.Identity())
    return network


@torch.no_grad()
def find_folds(network: nn.Module, example: Tensor) -> tuple[Fold, ...]:
    """The pairs that can be merged with no change to the output.

    They are found by watching one pass, since many models cannot be traced. That does not show
    whether something else also reads the convolution's output, so the result is compared.
    """
    names = {module: name for name, module in network.named_modules()}
    calls: Counter[nn.Module] = Counter()
    outputs: dict[nn.Module, Tensor] = {}
    pairs: list[tuple[nn.Module, nn.Module]] = []

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            outputs[module] = output
        elif module.running_mean is not None:
            pairs.extend((conv, module) for conv, made in outputs.items() if made is inputs[0])

    watched = [m for m in names if type(m) in (nn.Conv2d, nn.BatchNorm2d, nn.SyncBatchNorm)]
    with ExitStack() as hooks:
        for module in watched:
            hooks.enter_context(module.register_forward_hook(watch))
        reference = network(example)

    def harmless(folds: list[Fold]) -> bool:
        error = (fold(copy.deepcopy(network), folds)(example) - reference).abs().max()
        return bool(error <= 1e-4 * reference.abs().max())

    # A hook on the convolution, as weight normalisation uses, may rewrite its weights.
    folds = [
        (names[conv], names[norm])
        for conv, norm in pairs
        if calls[conv] == calls[norm] == 1 and isinstance(conv.weight, nn.Parameter)
    ]
    if folds and not harmless(folds):
        folds = [pair for pair in folds if harmless([pair])]
    return tuple(folds)
