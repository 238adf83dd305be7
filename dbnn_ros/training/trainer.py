"""Trains a segmentation network on labelled frames and stores it as a bundle."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from tqdm import tqdm

from dbnn_ros.bundle.manifest import Manifest
from dbnn_ros.bundle.store import Bundle, serialise
from dbnn_ros.classes import VOID, Classes
from dbnn_ros.errors import BundleError, SourceError
from dbnn_ros.evaluation.metrics import class_iou
from dbnn_ros.files.atomic import write_atomically
from dbnn_ros.images.resize import resize_labels, resize_picture, size_of
from dbnn_ros.networks.build import ARCHITECTURES
from dbnn_ros.networks.input import InputSpec
from dbnn_ros.recordings.frames import Frame
from dbnn_ros.training.augment import degrade, random_crop
from dbnn_ros.training.imagenet import load_imagenet_encoder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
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


class _Examples:
    """Labelled frames at the network's size, read from their files when they are needed."""

    def __init__(self, frames: Sequence[Frame], classes: int, spec: InputSpec) -> None:
        self._frames, self._spec = frames, spec
        # Reading every frame now also finds a bad file before the long work starts.
        self._pixels = np.array(
            [np.bincount(self[i][1].ravel(), minlength=256)[:classes] for i in range(len(frames))]
        )
        if not self._pixels.any():
            raise SourceError("every label is void, so there is nothing to learn from")

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        frame = self._frames[index]
        assert frame.labels is not None
        rgb, labels = frame.rgb(), frame.labels()
        if size_of(rgb) != size_of(labels):
            raise SourceError(f"{frame.name} is {size_of(rgb)}, but its labels are {size_of(labels)}")
        return resize_picture(rgb, self._spec.size), resize_labels(labels, self._spec.size)

    def to_tensors(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[Tensor, Tensor]:
        images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*pairs, strict=True))
        return self._spec.normalise(images), labels.long()

    def batch(self, rng: np.random.Generator, recipe: Recipe) -> tuple[Tensor, Tensor]:
        """Four crops in ten are aimed at a class, and more often at a rare one."""
        totals = self._pixels.sum(axis=0)
        rarity = np.where(totals > 0, 1 / np.sqrt(totals + 1), 0)
        pairs = []
        for _ in range(recipe.batch):
            focus, index = None, int(rng.integers(len(self)))
            if rng.uniform() < 0.4:
                focus = int(rng.choice(len(rarity), p=rarity / rarity.sum()))
                share = np.sqrt(self._pixels[:, focus])
                index = int(rng.choice(len(self), p=share / share.sum()))
            rgb, labels = random_crop(rng, *self[index], min(recipe.crop, *recipe.size), focus)
            pairs.append((degrade(rng, rgb), labels))
        return self.to_tensors(pairs)


def segmentation_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy plus a soft Dice term, which stands up for small classes.

    It is taken at a random sixth of the pixels: an unbiased estimate that spares
    upsampling the logits.
    """
    batch, height, width = labels.shape
    chosen = torch.randint(height * width, (batch, height * width // 6), device=labels.device)
    places = torch.stack([(chosen % width + 0.5) / width, (chosen // width + 0.5) / height], dim=-1)
    sampled = F.grid_sample(logits, 2 * places[:, None] - 1, padding_mode="border", align_corners=False)
    truth = labels.flatten(1).gather(1, chosen)
    scored = truth != VOID
    log_p, truth = sampled[:, :, 0].transpose(1, 2)[scored].log_softmax(dim=1), truth[scored]
    if not len(truth):
        return logits.sum() * 0
    p, one_hot = log_p.exp(), F.one_hot(truth, log_p.shape[1])
    dice = (2 * (p * one_hot).sum(0) + 1) / ((p + one_hot).sum(0) + 1)
    return F.nll_loss(log_p, truth) + 0.7 * (1 - dice[one_hot.sum(0) > 0].mean())


class Trainer:
    """Training whose every step is seeded by its number, so that a resumed run is the same run."""

    def __init__(self, classes: Classes, recipe: Recipe, device: torch.device) -> None:
        self._classes, self._recipe, self._device = classes, recipe, device
        self._spec = InputSpec(*recipe.size)
        # Channels-last is faster, but oneDNN then gives wrong gradients and corrupts the heap for a
        # strided 1×1 convolution with fewer inputs than a vector register holds (uxlfoundation/oneDNN#6035).
        self._layout = torch.channels_last if recipe.width >= 16 else torch.contiguous_format
        torch.manual_seed(recipe.seed)
        network = ARCHITECTURES[recipe.architecture](len(classes), width=recipe.width)
        self._frozen: list[nn.Module] = []
        pretrained = recipe.pretrained and network.imagenet_weights
        if pretrained:
            load_imagenet_encoder(network)
            self._frozen = [network.get_submodule(name) for name in network.frozen_when_pretrained]
        for module in self._frozen:
            module.requires_grad_(False)
        self._network: nn.Module = network.to(device, memory_format=self._layout)
        groups = [
            {"params": [p], "share": 0.5 if pretrained and name.startswith("encoder.") else 1}
            | {"weight_decay": 0.05 if p.ndim > 1 else 0.0}
            for name, p in network.named_parameters()
            if p.requires_grad
        ]
        self._optimiser = torch.optim.AdamW(groups)
        self._step, self._best_step, self._best_miou = 0, 0, -1.0
        self._best: dict[str, Tensor] = {}

    def run(self, frames: Sequence[Frame], held_out: Sequence[Frame], out: Path) -> Bundle:
        """Train, and store the weights that scored best on ``held_out``."""
        recipe = self._recipe
        examples = _Examples(frames, len(self._classes), self._spec)
        validation = _Examples(held_out, len(self._classes), self._spec)
        checkpoint = out.with_name(f"{out.name}.checkpoint")
        identity = json.dumps([asdict(recipe), self._classes.names, [frame.name for frame in frames]])
        out.parent.mkdir(parents=True, exist_ok=True)
        if checkpoint.exists():
            self._resume(checkpoint, identity)
        _log.info(f"saving every {recipe.check_every} steps; after an interruption, the same command resumes")
        with tqdm(total=recipe.steps, initial=self._step, desc="train", mininterval=2) as progress:
            while self._step < recipe.steps:
                progress.set_postfix(loss=f"{self._learn(examples):.3f}", refresh=False)
                progress.update()
                if self._step % recipe.check_every == 0 or self._step == recipe.steps:
                    progress.write(f"step {self._step}: held-out mIoU {self._check(validation):.1f}")
                    self._save(checkpoint, identity)

        record = asdict(recipe) | {"frames": len(frames), "held_out_frames": len(held_out)}
        record |= {"chosen_step": self._best_step, "held_out_miou": round(self._best_miou, 2)}
        network = {"kind": "builtin", "name": recipe.architecture, "options": {"width": recipe.width}}
        manifest = Manifest(network, self._spec, self._classes, provenance={"train": record})
        bundle = Bundle.write(out, manifest, weights=self._best)
        checkpoint.unlink()
        return bundle

    def _learn(self, examples: _Examples) -> float:
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, self._step])
        torch.manual_seed(int(rng.integers(2**31)))
        done = (self._step + 1) / (recipe.steps + 1)
        schedule = min(done / 0.03, (1 - done) ** 0.9)
        for group in self._optimiser.param_groups:
            group["lr"] = recipe.learning_rate * schedule * group["share"]
        self._network.train()
        for module in self._frozen:
            module.eval()
        images, labels = examples.batch(rng, recipe)
        logits = self._network(images.to(self._device).contiguous(memory_format=self._layout))
        loss = segmentation_loss(logits, labels.to(self._device))
        if not math.isfinite(value := loss.item()):
            raise BundleError(f"the loss became {value} at step {self._step}; lower --learning-rate")
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self._step += 1
        return value

    @torch.no_grad()
    def _check(self, validation: _Examples) -> float:
        """Score the network, and keep it if it is the best so far."""
        self._network.eval()
        count = len(self._classes)
        confusion = torch.zeros(count * count)
        for index in range(len(validation)):
            image, truth = validation.to_tensors([validation[index]])
            logits = F.interpolate(self._network(image.to(self._device)), truth.shape[1:], mode="bilinear")
            pairs = truth * count + logits.argmax(dim=1).cpu()
            confusion += torch.bincount(pairs[truth != VOID], minlength=count * count)
        miou = 100 * float(np.nanmean(class_iou(confusion.view(count, count).numpy())))
        if miou > self._best_miou:
            self._best_miou, self._best_step = miou, self._step
            self._best = {key: value.clone() for key, value in self._network.state_dict().items()}
        return miou

    def _save(self, checkpoint: Path, identity: str) -> None:
        parts = {"network": self._network.state_dict(), "best": self._best}
        parts |= {str(index): state for index, state in self._optimiser.state_dict()["state"].items()}
        tensors = {f"{part}/{key}": value for part in parts for key, value in parts[part].items()}
        progress = json.dumps([self._step, self._best_step, self._best_miou])
        write_atomically(checkpoint, serialise(tensors, {"run": identity, "progress": progress}))

    def _resume(self, checkpoint: Path, identity: str) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(checkpoint, "pt") as file:
                metadata = file.metadata() or {}
                for name in file.keys():  # noqa: SIM118 (it is no dict)
                    part, key = name.split("/")
                    parts.setdefault(part, {})[key] = file.get_tensor(name)
        except (OSError, ValueError, SafetensorError) as error:
            raise BundleError(f"{checkpoint} is damaged ({error}); delete it to start again") from error
        if metadata.get("run") != identity:
            raise BundleError(
                f"{checkpoint} is from a run with other settings or frames; repeat that run's "
                "command to resume it, or delete the file to start again"
            )
        self._step, self._best_step, self._best_miou = json.loads(metadata["progress"])
        self._network.load_state_dict(parts.pop("network"))
        self._best = parts.pop("best")
        state = {int(index): values for index, values in parts.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
        _log.info(f"resuming from step {self._step} of {checkpoint}")
