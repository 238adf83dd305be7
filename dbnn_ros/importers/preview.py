"""Shows what an imported model makes of real frames, and whether another input would suit it far better."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from dbnn_ros.images.pictures import contact_sheet, overlay
from dbnn_ros.images.resize import resize_labels, resize_picture
from dbnn_ros.importers.wiring import AS_BYTES
from dbnn_ros.io.model import Model
from dbnn_ros.model.networks.input import InputSpec

_SCALINGS = {
    "--mean 0.485 0.456 0.406 --std 0.229 0.224 0.225": InputSpec(),
    "--scale 1/255": InputSpec(mean=(0.0,) * 3, std=(1.0,) * 3),
    "--mean 0.5 --std 0.5": InputSpec(mean=(0.5,) * 3, std=(0.5,) * 3),
    "--scale 1": AS_BYTES,
}
_FAR_BETTER = 0.8
"""An alternative is named if it is at most this many times as unsteady."""

_log = logging.getLogger(__name__)


@torch.no_grad()
def _trial(model: Model, spec: InputSpec, frames: Sequence[np.ndarray]) -> tuple[float, list[np.ndarray]]:
    """How unsteady the model is under this input, from 0 to 1, and its labels.

    A model that sees what it was trained on says the same of a picture and of its mirror image, and is sure
    of it. This is 1 − Cohen's kappa between the two, with labels drawn from their probabilities. Confidence
    alone would not do, since an input that is far too large makes any model sure of one class.
    """
    agreements, shares, labels = [], [], []
    for rgb in frames:
        image = spec.tensor(rgb)
        first = model.network(image)[0].softmax(dim=0)
        second = model.network(image.flip(3))[0].softmax(dim=0).flip(2)
        agreements.append((first * second).sum(dim=0).mean())
        shares.append(torch.stack([first.mean(dim=(1, 2)), second.mean(dim=(1, 2))]))
        labels.append(first.argmax(dim=0).to(torch.uint8).numpy())
    by_chance = torch.stack(shares).prod(dim=1).sum(dim=1).mean()
    return float(((1.01 - torch.stack(agreements).mean()) / (1.01 - by_chance)).nan_to_num(1.0)), labels


def preview(model: Model, frames: Sequence[np.ndarray]) -> np.ndarray:
    """The frames with their labels, and under them, those of an input that looks far more right."""
    spec, classes = model.bundle.manifest.input, model.bundle.manifest.classes
    trials = {"as imported": _trial(model, spec, frames)}
    for flags, other in _SCALINGS.items():
        trials[flags] = _trial(model, other.at(spec.size), frames)
    if (channels := model.network.wiring.channels) != "grey":
        swapped = replace(spec, mean=spec.mean[::-1], std=spec.std[::-1])
        flags = "--channels rgb" if channels == "bgr" else "--channels bgr"
        trials[flags] = _trial(model, swapped, [rgb[..., ::-1].copy() for rgb in frames])
    shown, best = ["as imported"], min(trials, key=lambda name: trials[name][0])
    if trials[best][0] < _FAR_BETTER * trials[shown[0]][0]:
        _log.warning(
            f"the model is far steadier on these frames with {best}; see the preview, and check its input"
        )
        shown.append(best)
    size = (480, max(min(round(480 * frames[0].shape[0] / frames[0].shape[1]), 640), 60))
    pictures = [resize_picture(rgb, size) for rgb in frames]
    rows = {"Camera": pictures}
    for name in shown:
        labelled = zip(pictures, trials[name][1], strict=True)
        rows[f"Labels, {name}"] = [overlay(rgb, resize_labels(ids, size), classes) for rgb, ids in labelled]
    return contact_sheet(rows, classes)
