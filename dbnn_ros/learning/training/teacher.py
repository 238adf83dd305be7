"""A teacher for training: frozen DINOv2-small under a small head that learns the labelled frames.

DINOv2 has seen far more than one city, but costs about five passes of the default network. So it runs
once, before training. It gives every frame features for the network to imitate, and gives labels to
frames that have none.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.data.recordings.frames import Frame
from dbnn_ros.images.resize import resize_picture, size_of
from dbnn_ros.learning.training.distil import LEAST_CONFIDENCE
from dbnn_ros.learning.training.examples import Example, Examples
from dbnn_ros.learning.training.losses import segmentation_loss
from dbnn_ros.model.networks.build import import_transformers
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.util.classes import VOID
from dbnn_ros.util.errors import BundleError
from dbnn_ros.util.progress import progress

FEATURES = 128
"""Principal components of the teacher's features that are kept."""

_HEAD_STEPS, _HEAD_BATCH = 500, 6
_BASIS_FRAMES = 40


class Teacher:
    """``name`` is a DINOv2 model on the Hugging Face hub, or a folder with one."""

    def __init__(self, name: str, device: torch.device, reduced: bool) -> None:
        transformers = import_transformers()
        try:
            self._encoder = transformers.Dinov2Model.from_pretrained(name).to(device).eval()
        except (OSError, ValueError) as error:
            raise BundleError(f"cannot load the teacher {name}: {str(error).splitlines()[0]}") from error
        self._device, self._reduced = device, reduced

    def teach(self, examples: Examples, unlabelled: Sequence[Frame], classes: int, seed: int) -> None:
        """Give ``examples`` their features, and the unlabelled frames with the teacher's labels."""
        torch.manual_seed(seed)
        height = len(examples[0].rgb)
        pictures = [_at_height(frame.rgb(), height) for frame in unlabelled]
        spread = [examples[i].rgb for i in range(0, len(examples), len(examples) // _BASIS_FRAMES + 1)]
        spread += pictures[:: len(pictures) // (_BASIS_FRAMES // 4) + 1]
        rows = torch.cat([self._encode(rgb).flatten(0, 1) for rgb in spread])
        centre = rows.mean(dim=0)
        basis = torch.linalg.eigh(torch.cov(rows.T))[1].flip(1)
        basis = F.pad(basis, (0, FEATURES))[:, :FEATURES]  # A narrow teacher has fewer.

        def describe(rgb: np.ndarray) -> np.ndarray:
            return ((self._encode(rgb) - centre) @ basis).half().numpy()

        features = [
            describe(examples[i].rgb) for i in progress(range(len(examples)), "teacher", len(examples))
        ]
        labelled = []
        if pictures:
            head = _learn_head(examples, features, classes)
            for rgb in progress(pictures, "teacher's labels", len(pictures)):
                described = describe(rgb)
                labelled.append(Example(rgb, _label(head, described, rgb), described))
        examples.add_teacher_outputs(features, labelled)

    @torch.no_grad()
    def _encode(self, rgb: np.ndarray) -> Tensor:
        """h×w×D, with a cell for each patch."""
        patch = self._encoder.config.patch_size
        columns, rows = (max(1, round(side / patch)) for side in size_of(rgb))
        image = InputSpec(columns * patch, rows * patch).tensor(rgb)
        with torch.autocast(self._device.type, torch.bfloat16, self._reduced):
            tokens = self._encoder(image.to(self._device)).last_hidden_state
        return tokens[0, -rows * columns :].float().cpu().unflatten(0, (rows, columns))


def _at_height(rgb: np.ndarray, height: int) -> np.ndarray:
    """Unlabelled frames keep their shape: the crops are what the network sees."""
    return resize_picture(rgb, (max(1, round(rgb.shape[1] * height / len(rgb))), height))


def _planes(features: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(features)).permute(0, 3, 1, 2).float()


def _learn_head(examples: Examples, features: Sequence[np.ndarray], classes: int) -> nn.Module:
    """It gives 2×2 logits for each patch."""
    head = nn.Sequential(
        nn.Dropout2d(0.1),
        nn.Conv2d(FEATURES, 96, 3, padding=1, padding_mode="replicate"),
        nn.GELU(),
        nn.Conv2d(96, 4 * classes, 1),
        nn.PixelShuffle(2),
    )
    labels = [torch.from_numpy(examples[i].labels[1::3, 1::3].copy()) for i in range(len(examples))]
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, _HEAD_STEPS, pct_start=0.1)
    for _ in range(_HEAD_STEPS):
        chosen = torch.randint(len(examples), (_HEAD_BATCH,)).tolist()
        optimiser.zero_grad()
        logits = head(_planes([features[i] for i in chosen]))
        segmentation_loss(logits, torch.stack([labels[i] for i in chosen]).long()).backward()
        optimiser.step()
        schedule.step()
    return head.eval()


@torch.no_grad()
def _label(head: nn.Module, features: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    logits = F.interpolate(head(_planes([features])), rgb.shape[:2], mode="bilinear")
    confidence, labels = logits[0].softmax(dim=0).max(dim=0)
    return labels.masked_fill_(confidence < LEAST_CONFIDENCE, VOID).to(torch.uint8).numpy()
