"""The network in training, with the side heads that shape its features and are then thrown away."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from dbnn_ros.bundle.store import Bundle
from dbnn_ros.networks.build import ARCHITECTURES, load_weights
from dbnn_ros.novelty.head import strangeness_loss
from dbnn_ros.training.examples import Batch
from dbnn_ros.training.imagenet import load_imagenet_encoder
from dbnn_ros.training.losses import feature_loss, segmentation_loss
from dbnn_ros.training.recipe import Recipe
from dbnn_ros.training.teacher import FEATURES

_IMITATION = 1.0
_STRANGENESS = 1.5
"""Weights of the side heads' losses, beside the segmentation's 1."""


class Student:
    """One head tells pasted objects from the classifier's input, so that the features keep what
    novelty needs. With a teacher, another predicts its features from the encoder's deepest map.
    """

    def __init__(
        self, classes: int, recipe: Recipe, start: Bundle | None, taught: bool, device: torch.device
    ) -> None:
        self._device, self._reduced = device, recipe.precision == "bf16"
        # Channels-last is faster, but oneDNN then gives wrong gradients and corrupts the heap for a
        # strided 1×1 convolution with fewer inputs than a vector register holds (uxlfoundation/oneDNN#6035).
        self._layout = torch.channels_last if recipe.width >= 16 else torch.contiguous_format
        network = ARCHITECTURES[recipe.architecture](classes, width=recipe.width)
        self._pretrained = bool(recipe.pretrained and network.imagenet_weights)
        if start:
            load_weights(network, start.read("weights"), str(start.path))
        elif self._pretrained:
            load_imagenet_encoder(network)
        frozen = network.frozen_when_pretrained if self._pretrained else ()
        self._frozen = [network.get_submodule(name).requires_grad_(False) for name in frozen]
        self.network: Any = network.to(device, memory_format=self._layout)
        self.heads = nn.ModuleDict()
        if recipe.augment == "strong":
            self.heads["strange"] = nn.Conv2d(network.classifier.in_channels, 1, 1)
        if taught:
            self.heads["teacher"] = nn.Conv2d(network.deepest_channels, FEATURES, 1)
        self.heads.to(device)

    def parameter_groups(self) -> list[dict[str, Any]]:
        """``share`` scales the learning rate: a pretrained encoder moves at half speed."""
        return [
            {
                "params": [parameter],
                "share": 0.5 if self._pretrained and name.startswith("encoder.") else 1,
                "weight_decay": 0.05 if parameter.ndim > 1 else 0.0,
            }
            for name, parameter in (*self.network.named_parameters(), *self.heads.named_parameters())
            if parameter.requires_grad
        ]

    def loss(self, batch: Batch) -> Tensor:
        network, labels = self.network.train(), batch.labels.to(self._device)
        for module in self._frozen:
            module.eval()
        seen: dict[str, Tensor] = {}
        with ExitStack() as hooks, torch.autocast(self._device.type, torch.bfloat16, self._reduced):
            hooks.enter_context(
                network.classifier.register_forward_pre_hook(lambda _, x: seen.update(last=x[0]))
            )
            deepest = network.get_submodule(network.deepest)
            hooks.enter_context(deepest.register_forward_hook(lambda _, __, y: seen.update(deepest=y)))
            logits = network(batch.images.to(self._device).contiguous(memory_format=self._layout))
        loss = segmentation_loss(logits.float(), labels)
        if "strange" in self.heads:
            loss = loss + _STRANGENESS * strangeness_loss(self.heads["strange"](seen["last"].float()), labels)
        if batch.features is not None:
            imitation = self.heads["teacher"](seen["deepest"].float())
            loss = loss + _IMITATION * feature_loss(imitation, batch.features.to(self._device), labels)
        return loss
