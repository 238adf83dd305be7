"""Learning while driving: range sensors label the near ground, and the camera judges the far ground by it.

The backend keeps the head that it started with. What has been learnt since is a second linear head on the
same features, whose logits are added. Their sum is the head that ``save`` writes.
"""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.backends.base import Backend
from dbnn_ros.images.resize import resize_labels
from dbnn_ros.io.information import Information, triangle_of
from dbnn_ros.io.manifest import Taught
from dbnn_ros.io.store import Bundle
from dbnn_ros.linear_head import head
from dbnn_ros.linear_head.hints import LEVEL, OFF_GROUND, OVERHEAD
from dbnn_ros.linear_head.knowledge import FRAMES_WORTH, Knowledge
from dbnn_ros.model.networks.graph import LOGITS, Maps, Scorer
from dbnn_ros.model.networks.resnet import upsample_like
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.util.errors import DbnnError

_CATCH_ALL = ("other", "background")
"""Classes for whatever is not ground. Any other unsafe class was named by someone, and is never overridden.
"""


class _Tap(Scorer):
    def __init__(self, layer: str) -> None:
        super().__init__()
        self.layers = (layer,)

    def forward(self, outputs: Sequence[Any], image: Tensor, logits: Tensor) -> Tensor:
        return outputs[0]


def feature_taps() -> dict[str, Scorer]:
    """What a graph must give beside its maps."""
    return {"tokens": _Tap("model.backbone"), "fine": _Tap("model.fuse4")}


class OnlineHead:
    """A Backend round one whose graph has the ``feature_taps``. Another thread may ``save``."""

    def __init__(self, backend: Backend, known: Knowledge, safe: Sequence[int]) -> None:
        self._backend, self._known, self.name, self.device = backend, known, backend.name, backend.device
        names = list(known.colours)
        self._is_safe = torch.tensor([index in safe for index in range(len(names))], device=self.device)
        self._is_kept = ~self._is_safe & torch.tensor(
            [n.lower() not in _CATCH_ALL for n in names], device=self.device
        )
        self._known_matrix, self._known_vectors = known.sums()
        self._start = head.solve(self._known_matrix, self._known_vectors)
        self._matrix = torch.zeros_like(self._known_matrix)
        self._vectors = self._matrix.new_zeros(len(names) + 1, len(self._matrix))
        self._change: Tensor | None = None
        self._last: Maps = {}
        self._frames, self._lock = 0, threading.Lock()

    def prepare(self, rgb: np.ndarray) -> Any:
        return self._backend.prepare(rgb)

    def forward(self, prepared: Any, sample: int | None) -> Maps:
        self._last = self._backend.forward(prepared, sample)
        maps = dict(self._last)
        tokens, fine, logits = maps.pop("tokens"), maps.pop("fine"), maps[LOGITS]
        if self._change is not None:
            of_tokens, of_fine, bias = self._change.split([len(tokens), len(fine), 1], dim=1)
            change = torch.tensordot(of_fine, fine, 1) + bias[..., None]
            change += upsample_like(torch.tensordot(of_tokens, tokens, 1)[None], change[None])[0]
            maps[LOGITS] = logits + (change * ~self._kept(logits) if self._is_kept.any() else change)
        return maps

    def _kept(self, logits: Tensor) -> Tensor:
        return self._is_kept[logits.argmax(dim=0)]

    def learn(self, hints: np.ndarray) -> None:
        """From the sensors' hints on the frame of the last pass. Older frames fade, so memory stays flat."""
        logits, fine = self._last[LOGITS], self._last["fine"]
        ids = torch.from_numpy(resize_labels(hints, (fine.size(2), fine.size(1)))).to(self.device)
        is_ground, is_not = (ids == LEVEL) & ~self._kept(logits), (ids == OFF_GROUND) | (ids == OVERHEAD)
        if not is_ground.any():
            return
        # Sensors say only whether it is ground. Which class it is then stays as the model has it.
        scores = logits.masked_fill(self._is_safe[:, None, None] != is_ground, -1e4).softmax(dim=0)
        # Something flat may be a hazard all the same, so novelty stays as it is too.
        targets = torch.cat([scores, self._last[NOVELTY]])
        features = head.Features(self._last["tokens"], F.pad(fine, (0, 0, 0, 0, 0, 1), value=1))
        matrix, vectors = features.information((is_ground | is_not).float(), targets)
        with self._lock:
            kept = 1 - 1 / FRAMES_WORTH if self._frames >= FRAMES_WORTH else 1
            self._matrix, self._vectors = (
                matrix.add_(self._matrix, alpha=kept),
                vectors.add_(self._vectors, alpha=kept),
            )
            self._frames += 1
        solved = head.solve(self._known_matrix + self._matrix, self._known_vectors + self._vectors[:-1])
        self._change = (head.SCALE * (solved - self._start)).to(self.device)

    def save(self, out: Path) -> Bundle:
        """A bundle with one more source, which is named after ``out``."""
        with self._lock:
            triangle, vectors, frames = triangle_of(self._matrix), self._vectors.float(), self._frames
        if not frames:
            raise DbnnError("nothing has been learnt yet; that takes depth or a lidar that sees the ground")
        names = tuple(self._known.colours)
        safe = tuple(name for name, is_safe in zip(names, self._is_safe, strict=True) if is_safe)
        identity = hashlib.sha256(triangle.numpy().tobytes()).hexdigest()[:12]
        taught = Taught(identity, out.name, "sensor-labelled", frames, names, safe, self._known.temperature)
        return self._known.plus([Information(taught, triangle, vectors)], {}).write(out)
