"""Two models that stand in for a team's own, each trained briefly on CamVid."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import torch
from common import Clip
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import Dinov2Config, Dinov2Model, MobileNetV2Config, MobileNetV2ForSemanticSegmentation

from dbnn_ros.classes import CAMVID
from dbnn_ros.images.resize import Size, resize_labels, resize_picture
from dbnn_ros.training.augment import degrade, random_crop
from dbnn_ros.training.losses import segmentation_loss

_PATCH, _WIDTH, _BLOCKS = 14, 384, 6


def _train(model: nn.Module, clip: Clip, size: Size, crop: int, steps: int) -> None:
    """The model takes RGB in -1 to 1."""
    rng = np.random.default_rng(0)
    small = [(resize_picture(rgb, size), resize_labels(truth, size)) for rgb, truth in clip]
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, steps, pct_start=0.1)
    for _ in range(steps):
        crops = [
            random_crop(rng, *small[int(index)], crop, None) for index in rng.integers(len(small), size=6)
        ]
        images = torch.from_numpy(np.stack([degrade(rng, rgb) for rgb, _ in crops])).permute(0, 3, 1, 2)
        labels = torch.from_numpy(np.stack([truth for _, truth in crops])).long()
        optimiser.zero_grad()
        output = model(images / 127.5 - 1)
        segmentation_loss(getattr(output, "logits", output), labels).backward()
        optimiser.step()
        schedule.step()


def mobilenet(clip: Clip, folder: Path) -> None:
    """A narrow MobileNetV2-DeepLab from scratch, saved as a Hugging Face folder."""
    names = dict(enumerate(CAMVID.names))
    config = MobileNetV2Config(id2label=names, depth_multiplier=0.35, output_stride=16, tf_padding=False)
    model = MobileNetV2ForSemanticSegmentation(config).to(memory_format=torch.channels_last).train()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 0.05
    _train(model, clip, (320, 240), 208, 2400)
    model.to(memory_format=torch.contiguous_format).save_pretrained(folder)
    processing = {"size": {"width": 320, "height": 240}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processing))


class Transformer(nn.Module):
    """The first half of DINOv2-small, and a head that gives 2×2 logits for each patch."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = Dinov2Model(
            Dinov2Config(hidden_size=_WIDTH, num_hidden_layers=_BLOCKS, num_attention_heads=6, image_size=518)
        )
        self.head = nn.Sequential(
            nn.Conv2d(_WIDTH, 96, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(96, 4 * len(CAMVID), 1),
            nn.PixelShuffle(2),
        )

    def forward(self, images: Tensor) -> Tensor:
        patches = self.encoder(2.2 * images).last_hidden_state[:, 1:]  # About ImageNet's normalisation.
        return self.head(patches.mT.unflatten(2, (images.shape[2] // _PATCH, -1)))


def transformer(clip: Clip, folder: Path) -> None:
    """Only the head is trained. The folder gets weights and class names."""
    model = Transformer()
    model.encoder = Dinov2Model.from_pretrained("facebook/dinov2-small", num_hidden_layers=_BLOCKS)
    model.encoder.requires_grad_(False)
    _train(model, clip, (336, 252), 196, 500)
    folder.mkdir(parents=True)
    save_file(model.state_dict(), folder / "weights.safetensors")
    (folder / "classes.txt").write_text("\n".join(CAMVID.names))
