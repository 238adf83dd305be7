"""The network in training, with its two side heads."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from dbnn_ros.io.backbone import backbone_weights
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.training.examples import Batch
from dbnn_ros.learning.training.imagenet import load_imagenet_encoder
from dbnn_ros.learning.training.losses import distillation_loss, feature_loss, segmentation_loss
from dbnn_ros.learning.training.recipe import Recipe
from dbnn_ros.model.networks.build import ARCHITECTURES, load_weights
from dbnn_ros.model.networks.dinov2 import DinoSegmenter
from dbnn_ros.model.novelty.head import anomaly_loss
from dbnn_ros.model.novelty.spec import NOVELTY, NoveltySpec
from dbnn_ros.model.novelty.taps import Tap

_IMITATION = 1.0
_ANOMALY = 1.5
"""Weights of the side heads' losses, beside the segmentation's 1."""


class Student:
    """The anomaly head tells pasted objects from the classifier's input, and becomes the bundle's novelty.
    Checkpoints store it as ``strange``.

    With a teacher, another head predicts its ``features`` from the encoder's deepest map, and is thrown away.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        recipe: Recipe,
        start: Bundle | None,
        features: int,
        device: torch.device,
    ) -> None:
        self._device, self._reduced = device, recipe.precision == "bf16"
        # Channels-last is faster, but oneDNN then gives wrong gradients and corrupts the heap for a
        # strided 1×1 convolution with fewer inputs than a vector register holds (uxlfoundation/oneDNN#6035).
        self._layout = torch.channels_last if recipe.width >= 16 else torch.contiguous_format
        network = ARCHITECTURES[recipe.architecture](len(names), **recipe.options)
        self._pretrained = bool(recipe.pretrained and network.imagenet_weights)
        weights = {}
        if isinstance(network, DinoSegmenter):
            weights = network.state_dict() | backbone_weights(start)
        if start:
            weights |= start.read("weights")
            token_head = weights.pop("token_head.weight", None)
            if (
                start.manifest.classes.names != names or token_head is not None
            ):  # The classifier starts afresh.
                weights |= network.classifier.state_dict(prefix="classifier.")
        if weights:
            load_weights(network, weights, str(start.path) if start else "DINOv2")
        elif self._pretrained:
            load_imagenet_encoder(network)
        frozen = network.frozen_when_pretrained if self._pretrained else ()
        self._frozen = [network.get_submodule(name).requires_grad_(False) for name in frozen]
        self.network: Any = network.to(device, memory_format=self._layout)
        self.heads = nn.ModuleDict()
        if recipe.augment != "light":
            self.heads["strange"] = nn.Conv2d(network.classifier.in_channels, 1, 1)
            if start and start.manifest.novelty == self.novelty_spec:
                self.heads["strange"].load_state_dict({k[5:]: v for k, v in start.read(NOVELTY).items()})
        if features:
            self.heads["teacher"] = nn.Conv2d(network.deepest_channels, features, 1)
        self.heads.to(device)

    @property
    def novelty_spec(self) -> NoveltySpec:
        """The anomaly head reads one map, and needs no feature distance."""
        return NoveltySpec((Tap(f"model.{self.network.last}", self.network.classifier.in_channels),), ())

    def learnt(self) -> dict[str, Tensor]:
        """The network's tensors, less those of a frozen backbone, which a bundle does not store."""
        return {k: v for k, v in self.network.state_dict().items() if not k.startswith("backbone.")}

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

    def loss(self, batch: Batch, allowed: Tensor) -> Tensor:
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
            images = batch.images.to(self._device).contiguous(memory_format=self._layout)
            tokens = None if batch.tokens is None else batch.tokens.to(self._device)
            logits = network(images) if tokens is None else network.decode(images, tokens)
        loss = segmentation_loss(logits.float(), labels, allowed.to(self._device))
        if "strange" in self.heads:
            novelty = self.heads["strange"](seen["last"].float())
            loss = loss + _ANOMALY * anomaly_loss(novelty, labels)
        if batch.features is not None and batch.taught is not None:
            imitation = self.heads["teacher"](seen["deepest"].float())
            features, taught = batch.features.to(self._device), batch.taught.to(self._device)
            if batch.answers is not None:
                answers = batch.answers.to(self._device)
                loss = loss + distillation_loss(logits.float(), novelty, answers, taught)
            features = features - features.mean(dim=(0, 2, 3), keepdim=True)
            loss = loss + _IMITATION * feature_loss(imitation, features, taught)
        return loss
