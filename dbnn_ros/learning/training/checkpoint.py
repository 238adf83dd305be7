"""The file from which an interrupted training resumes."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from dbnn_ros.io.store import serialise
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.errors import BundleError

_ADDED_CHOICES = {"augment": "light", "precision": "fp32", "views": 0, "patch": 0}
"""What a run did before its recipe had these choices."""


@dataclass(frozen=True)
class Checkpoint:
    """``run`` is the recipe, the class names and the names of all inputs, as JSON data.

    ``parts`` holds tensors by part and name, and ``progress`` the step, the best step and its mIoU.
    """

    run: list[Any]
    progress: tuple[int, int, float]
    parts: dict[str, dict[str, Tensor]]

    def save(self, path: Path) -> None:
        tensors = {
            f"{part}/{key}": value for part, named in self.parts.items() for key, value in named.items()
        }
        metadata = {"run": json.dumps(self.run), "progress": json.dumps(self.progress)}
        write_atomically(path, serialise(tensors, metadata))

    @classmethod
    def load(cls, path: Path) -> Checkpoint:
        parts: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                for name in file.keys():  # noqa: SIM118 (it is no dict)
                    part, key = name.split("/")
                    parts.setdefault(part, {})[key] = file.get_tensor(name)
            recipe, *inputs = json.loads(metadata["run"])
            return cls([_ADDED_CHOICES | recipe, *inputs], tuple(json.loads(metadata["progress"])), parts)
        except (OSError, ValueError, KeyError, SafetensorError) as error:
            raise BundleError(f"{path} is damaged ({error}); delete it to start again") from error

    def differences(self, run: list[Any]) -> list[str]:
        """What the stored run had, where ``run`` has something else."""
        (stored, *stored_inputs), (given, *inputs) = self.run, json.loads(json.dumps(run))
        found = [f"{key} {stored.get(key)}" for key in stored | given if stored.get(key) != given.get(key)]
        return found if stored_inputs == inputs else [*found, "other classes or frames"]
