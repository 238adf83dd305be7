"""Trains a segmentation network on labelled frames and stores it as a bundle."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from dbnn_ros.data.recordings.frames import Frame
from dbnn_ros.data.recordings.label_map import LabelSets
from dbnn_ros.evaluation.metrics import class_iou
from dbnn_ros.io.manifest import Manifest
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.training.checkpoint import Checkpoint
from dbnn_ros.learning.training.examples import Examples
from dbnn_ros.learning.training.losses import allowed_classes
from dbnn_ros.learning.training.recipe import Recipe
from dbnn_ros.learning.training.student import Student
from dbnn_ros.learning.training.teacher import Teacher
from dbnn_ros.learning.training.views import TaughtViews, Views
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.errors import BundleError, SettingError, SourceError

_WARM_UP = 0.03
"""The share of the steps over which the learning rate rises, before it falls to nothing."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Material:
    """What a run learns from. ``start`` gives the first weights. A ``teacher`` sees the recipe's views.

    ``weights`` gives each frame's chance to be drawn, and ``sets`` the classes that each label stands for.
    ``safe`` has the ids of the classes to drive on. With none, no class is singled out.
    """

    frames: Sequence[Frame]
    held_out: Sequence[Frame]
    cutouts: Sequence[np.ndarray] = ()
    teacher: Teacher | None = None
    start: Bundle | None = None
    weights: Sequence[float] = ()
    sets: Sequence[Sequence[int]] = ()
    safe: tuple[int, ...] = ()

    def extras(self) -> dict[str, Any]:
        """A short account of what there is beyond labelled frames."""
        start, teacher = (
            given and given.manifest.files["weights"]["sha256"][:12]
            for given in (self.start, self.teacher and self.teacher.bundle)
        )
        teacher = "learnt" if self.teacher and not self.teacher.answers else teacher
        found: dict[str, Any] = {"cutouts": len(self.cutouts), "teacher": teacher}
        found |= {"start": start, "safe": list(self.safe), "sets": [list(s) for s in self.sets if len(s) > 1]}
        found["weights"] = [round(weight, 9) for weight in dict.fromkeys(self.weights)]
        return {name: value for name, value in found.items() if value}


def train(classes: Classes, recipe: Recipe, material: Material, out: Path, device: torch.device) -> Bundle:
    """Train, or resume, and store the weights that scored best on the held-out frames."""
    path = out.with_name(f"{out.name}.checkpoint")
    checkpoint = Checkpoint.load(path) if path.exists() else None
    if material.cutouts and recipe.augment == "light":
        raise SourceError("--cutouts are pasted only under --augment strong or street")
    if material.teacher and material.teacher.answers and recipe.augment == "light":
        raise SettingError("a bundle as --teacher needs --augment strong or street")
    choices = asdict(recipe) | material.extras()
    run = [choices, classes.names, [frame.name for frame in material.frames]]
    if checkpoint and (differences := checkpoint.differences(run)):
        raise BundleError(
            f"{path} is from a run with other settings ({', '.join(differences)}); give those to resume it, "
            "or delete the file to start again"
        )
    spec = InputSpec(*recipe.size)
    ground = material.safe[0] if material.safe else None
    examples = Examples(material.frames, len(classes), spec, material.cutouts, material.weights, ground)
    trainer = Trainer(classes, recipe, material, device)
    validation = Examples(material.held_out, len(classes), spec)
    if checkpoint:
        trainer.restore(checkpoint)
        _log.info(f"resuming from step {trainer.step} of {path}")

    batches: Examples | Views = examples
    if material.teacher:
        batches = TaughtViews(examples, material.teacher, recipe, device)
    elif recipe.views:
        batches = Views(examples, lambda images: {"tokens": trainer.network.backbone(images)}, recipe, device)
    out.parent.mkdir(parents=True, exist_ok=True)
    _log.info(f"saving every {recipe.check_every} steps; after an interruption, the same command resumes")
    with tqdm(total=recipe.steps, initial=trainer.step, desc="train", mininterval=2) as progress:
        while trainer.step < recipe.steps:
            progress.set_postfix(loss=f"{trainer.learn(batches):.3f}", refresh=False)
            progress.update()
            if trainer.step % recipe.check_every == 0 or trainer.step == recipe.steps:
                progress.write(f"step {trainer.step}: held-out mIoU {trainer.check(validation):.1f}")
                trainer.checkpoint(run).save(path)

    record = choices | {"frames": len(examples), "held_out_frames": len(validation)}
    record |= {"chosen_step": trainer.best_step, "held_out_miou": round(trainer.best_miou, 2)}
    network = {"kind": "builtin", "name": recipe.architecture, "options": recipe.options}
    head = {name: value for name, value in trainer.best.items() if name.startswith("head.")}
    weights = {name: value for name, value in trainer.best.items() if name not in head}
    manifest = Manifest(
        network,
        spec,
        classes,
        provenance={"train": record},
        novelty=trainer.novelty_spec if head else None,
        safe_classes=tuple(classes.names[index] for index in material.safe),
    )
    bundle = Bundle.write(out, manifest, weights=weights, novelty=head or None)
    path.unlink()
    return bundle


class Trainer:
    """Every step is seeded by its number, so that a resumed run is the same run."""

    def __init__(self, classes: Classes, recipe: Recipe, material: Material, device: torch.device) -> None:
        self._classes, self._recipe, self._device = len(classes), recipe, device
        sets = material.sets or LabelSets(len(classes)).members
        self._allowed = allowed_classes(sets, len(classes), material.safe)
        torch.manual_seed(recipe.seed)
        self._student = Student(classes.names, recipe, material.start, bool(material.teacher), device)
        self.network, self.novelty_spec = self._student.network, self._student.novelty_spec
        self._optimiser = torch.optim.AdamW(self._student.parameter_groups())
        self.step, self.best_step, self.best_miou = 0, 0, -1.0
        self.best: dict[str, Tensor] = {}

    def learn(self, examples: Examples | Views) -> float:
        """Take one step, and return its loss."""
        recipe = self._recipe
        rng = np.random.default_rng([recipe.seed, self.step])
        torch.manual_seed(int(rng.integers(2**31)))
        done = (self.step + 1) / (recipe.steps + 1)
        schedule = min(done / _WARM_UP, (1 - done) ** 0.9)
        for group in self._optimiser.param_groups:
            group["lr"] = recipe.learning_rate * schedule * group["share"]
        loss = self._student.loss(examples.batch(rng, recipe), self._allowed)
        if not math.isfinite(value := loss.item()):
            raise BundleError(f"the loss became {value} at step {self.step}; lower --learning-rate")
        self._optimiser.zero_grad()
        loss.backward()
        self._optimiser.step()
        self.step += 1
        return value

    @torch.no_grad()
    def check(self, validation: Examples) -> float:
        """Score the network, and keep it if it is the best so far."""
        network, count = self._student.network.eval(), self._classes
        confusion = torch.zeros(count * count)
        for index in range(len(validation)):
            image, truth = validation.stack([validation[index]])[:2]
            logits = F.interpolate(network(image.to(self._device)), truth.shape[1:], mode="bilinear")
            pairs = truth * count + logits.argmax(dim=1).cpu()
            confusion += torch.bincount(pairs[truth < count], minlength=count * count)
        miou = 100 * float(np.nanmean(class_iou(confusion.view(count, count).numpy())))
        if miou > self.best_miou:
            self.best_miou, self.best_step = miou, self.step
            heads = self._student.heads
            head = heads["strange"].state_dict(prefix="head.") if "strange" in heads else {}
            self.best = {key: value.clone() for key, value in (self._student.learnt() | head).items()}
        return miou

    def checkpoint(self, run: list[Any]) -> Checkpoint:
        student = self._student
        parts = {"network": student.learnt(), "heads": student.heads.state_dict(), "best": self.best}
        parts |= {str(index): state for index, state in self._optimiser.state_dict()["state"].items()}
        return Checkpoint(run, (self.step, self.best_step, self.best_miou), parts)

    def restore(self, checkpoint: Checkpoint) -> None:
        parts = dict(checkpoint.parts)
        self.step, self.best_step, self.best_miou = checkpoint.progress
        self.network.load_state_dict(self.network.state_dict() | parts.pop("network"))
        self._student.heads.load_state_dict(parts.pop("heads", {}))
        self.best = parts.pop("best")
        state = {int(index): values for index, values in parts.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": state})
