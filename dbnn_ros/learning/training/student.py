"""The network in training, with its two side heads."""

from __future__ import annotations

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
from dbnn_ros.model.networks.dinov2 import TOKEN_WIDTH, DinoSegmenter
from dbnn_ros.model.networks.graph import watching
from dbnn_ros.model.novelty.head import anomaly_loss
from dbnn_ros.model.novelty.spec import NOVELTY, NoveltySpec
from dbnn_ros.model.novelty.taps import Tap

_ANOMALY = 1.5
"""The weight of the anomaly head's loss, where every other has 1."""


class Student:
    """The anomaly head tells pasted objects from the classifier's input, and becomes the bundle's novelty.
    Checkpoints store it as ``strange``.

    With a teacher, another head predicts its features from the encoder's deepest map, and is thrown away.
    """

    def __init__(
        self, names: tuple[str, ...], recipe: Recipe, start: Bundle | None, taught: bool, device: torch.device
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
            if start.manifest.classes.names != names or token_head is not None:
                # The classifier starts afresh.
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
        if taught:
            self.heads["teacher"] = nn.Conv2d(network.deepest_channels, TOKEN_WIDTH, 1)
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
        network = self.network.train()
        for module in self._frozen:
            module.eval()
        batch = Batch._make(None if values is None else values.to(self._device) for values in batch)
        images = batch.images.contiguous(memory_format=self._layout)
        with (
            watching(network, [network.deepest, network.last]) as seen,
            torch.autocast(self._device.type, torch.bfloat16, self._reduced),
        ):
            logits = network(images) if batch.tokens is None else network.decode(images, batch.tokens)
        loss = segmentation_loss(logits.float(), batch.labels, allowed.to(self._device))
        if "strange" in self.heads:
            novelty = self.heads["strange"](seen[network.last].float())
            loss = loss + _ANOMALY * anomaly_loss(novelty, batch.labels)
        if batch.features is not None and batch.taught is not None:
            imitation = self.heads["teacher"](seen[network.deepest].float())
            if batch.answers is not None:
                loss = loss + distillation_loss(logits.float(), novelty, batch.answers, batch.taught)
            features = batch.features - batch.features.mean(dim=(0, 2, 3), keepdim=True)
            loss = loss + feature_loss(imitation, features, batch.taught)
        return loss
