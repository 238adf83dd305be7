"""Folds batch normalisation into the convolution before it, in any model."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from dbnn_ros.model.networks.graph import hooked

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
    calls: Counter[str] = Counter()
    outputs: dict[str, Tensor] = {}
    pairs: list[Fold] = []

    def watch(name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[name] += 1
        # A hook on the convolution, as weight normalisation uses, may rewrite its weights.
        if isinstance(module, nn.Conv2d) and isinstance(module.weight, nn.Parameter):
            outputs[name] = output
        elif getattr(module, "running_mean", None) is not None:
            pairs.extend((conv, name) for conv, made in outputs.items() if made is inputs[0])

    kinds = (nn.Conv2d, nn.BatchNorm2d, nn.SyncBatchNorm)
    with hooked(network, [name for name, module in network.named_modules() if type(module) in kinds], watch):
        reference = network(example)

    def harmless(folds: list[Fold]) -> bool:
        error = (fold(copy.deepcopy(network), folds)(example) - reference).abs().max()
        return bool(error <= 1e-4 * reference.abs().max())

    folds = [(conv, norm) for conv, norm in pairs if calls[conv] == calls[norm] == 1]
    if folds and not harmless(folds):
        folds = [pair for pair in folds if harmless([pair])]
    return tuple(folds)
