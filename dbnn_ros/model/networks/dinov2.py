"""DINOv2-small (Oquab et al., 2023), frozen, under a light decoder with a fine branch."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.model.networks.resnet import conv_block, upsample_like

_WIDTH, _HEADS, _DEPTH, PATCH, _GRID = 384, 6, 12, 14, 37
TOKEN_WIDTH = _WIDTH
_TAPPED = (5, 8, 11)
"""The blocks whose tokens the decoder reads."""
TOKEN_FEATURES = _WIDTH * len(_TAPPED)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(_WIDTH, 1e-6), nn.LayerNorm(_WIDTH, 1e-6)
        self.qkv, self.proj = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.fc1, self.fc2 = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        batch, count = int(x.shape[0]), int(x.shape[1])
        qkv = self.qkv(self.norm1(x)).reshape(batch, count, 3, _HEADS, -1).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2])
        x = x + self.proj(attended.transpose(1, 2).reshape(batch, count, _WIDTH))
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))


class _Backbone(nn.Module):
    """Gives the tapped tokens as one map, with a cell for each ``patch`` pixels of the input."""

    def __init__(self, patch: int) -> None:
        super().__init__()
        self._patch = patch
        self.remembered: dict[bytes, Tensor] | None = None
        self.embed = nn.Conv2d(3, _WIDTH, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1, _WIDTH))
        self.positions = nn.Parameter(torch.zeros(1, _WIDTH, _GRID, _GRID))
        self.blocks = nn.ModuleList(_Block() for _ in range(_DEPTH))

    def forward(self, image: Tensor) -> Tensor:
        if self.remembered is None:
            return self._encode(image)
        key = hashlib.blake2b(image.detach().cpu().contiguous().numpy().data).digest()
        if key not in self.remembered:
            with torch.no_grad():
                self.remembered[key] = self._encode(image).half().cpu()
        return self.remembered[key].to(image.device, image.dtype)

    def _encode(self, image: Tensor) -> Tensor:
        rows, columns = (max(1, round(int(side) / self._patch)) for side in image.shape[2:])
        if (size := (PATCH * rows, PATCH * columns)) != tuple(map(int, image.shape[2:])):
            image = F.interpolate(image, size, mode="bilinear")
        x = self.embed(image) + F.interpolate(self.positions, (rows, columns), mode="bilinear")
        x = torch.cat([self.class_token.expand(int(x.shape[0]), 1, _WIDTH), x.flatten(2).transpose(1, 2)], 1)
        tapped = []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in _TAPPED:
                tapped.append(F.layer_norm(x[:, 1:], (_WIDTH,)))
        return torch.cat(tapped, 2).transpose(1, 2).reshape(-1, TOKEN_FEATURES, rows, columns)


class DinoSegmenter(nn.Module):
    """Logits at a quarter of the input's size.

    The tokens say what things are, and the fine branch, which reads the picture itself, says where their
    edges lie. A ``patch`` of 28 shows the backbone the picture at half size, for a quarter of the work.
    With a ``token_head``, which ``dbnn learn`` solves for, the tokens also add to the logits directly.
    """

    imagenet_weights = None
    deepest, last = "lateral", "fuse4"
    head_layers = ("lateral*", "context*", "fuse*", "classifier")
    """Those that get a posterior."""

    def __init__(self, classes: int, width: int = 32, patch: int = PATCH, token_head: bool = False) -> None:
        super().__init__()
        self.backbone = _Backbone(patch).requires_grad_(False)
        self.lateral = nn.Sequential(nn.Dropout2d(0.1), conv_block(TOKEN_FEATURES, 3 * width, 1))
        self.context = nn.Sequential(conv_block(3 * width, 3 * width), conv_block(3 * width, 2 * width))
        self.fine4 = nn.Sequential(
            conv_block(3, width // 2, stride=2), conv_block(width // 2, width, stride=2)
        )
        self.fine8 = conv_block(width, 2 * width, stride=2)
        self.fuse8, self.fuse4 = conv_block(2 * width, width), conv_block(width, width)
        self.classifier = nn.Conv2d(width, classes, 1)
        self.token_head = nn.Conv2d(TOKEN_FEATURES, classes, 1, bias=False) if token_head else None

    def forward(self, image: Tensor) -> Tensor:
        return self.decode(image, self.backbone(image))

    def decode(self, image: Tensor, tokens: Tensor) -> Tensor:
        return self.classify(self.last_map(image, tokens), tokens)

    def classify(self, last_map: Tensor, tokens: Tensor) -> Tensor:
        logits = self.classifier(last_map)
        return logits if self.token_head is None else logits + upsample_like(self.token_head(tokens), logits)

    def last_map(self, image: Tensor, tokens: Tensor) -> Tensor:
        x = self.context(self.lateral(tokens))
        stride4 = self.fine4(image)
        stride8 = self.fine8(stride4)
        x = self.fuse8(stride8 + upsample_like(x, stride8))
        return self.fuse4(stride4 + upsample_like(x, stride4))


@contextmanager
def encoding_once(network: nn.Module) -> Iterator[None]:
    """Meanwhile a frozen backbone encodes each picture once, however often the head is run on it."""
    backbones = [module for module in network.modules() if isinstance(module, _Backbone)]
    for backbone in backbones:
        backbone.remembered = {}
    try:
        yield
    finally:
        for backbone in backbones:
            backbone.remembered = None


def from_published(published: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The backbone's tensors from those of ``facebook/dinov2-small``, with each layer scale folded in."""
    positions = published["embeddings.position_embeddings"]
    own = {
        "class_token": published["embeddings.cls_token"] + positions[:, :1],
        "positions": positions[:, 1:].transpose(1, 2).reshape(1, _WIDTH, _GRID, _GRID),
    }
    for kind in ("weight", "bias"):
        own[f"embed.{kind}"] = published[f"embeddings.patch_embeddings.projection.{kind}"]
        for index in range(_DEPTH):
            prefix = f"encoder.layer.{index}."
            layer = {key.removeprefix(prefix): v for key, v in published.items() if key.startswith(prefix)}
            scales = [layer[f"layer_scale{n}.lambda1"] for n in (1, 2)]
            first, second = (scale[:, None] if kind == "weight" else scale for scale in scales)
            block = {
                "norm1": layer[f"norm1.{kind}"],
                "qkv": torch.cat(
                    [layer[f"attention.attention.{p}.{kind}"] for p in ("query", "key", "value")]
                ),
                "proj": first * layer[f"attention.output.dense.{kind}"],
                "norm2": layer[f"norm2.{kind}"],
                "fc1": layer[f"mlp.fc1.{kind}"],
                "fc2": second * layer[f"mlp.fc2.{kind}"],
            }
            own |= {f"blocks.{index}.{name}.{kind}": value for name, value in block.items()}
    return {f"backbone.{name}": value for name, value in own.items()}
