"""Trains the network that finds covers on the lens, on training frames with generated covers.

It shares no code with the covers that measure.py scores it on.
"""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np
import torch
from common import parser, read
from numpy.random import Generator
from safetensors.torch import save_file

from dbnn_ros.data.synthetic.floors import furnish
from dbnn_ros.data.synthetic.nuisance import cast_shadows, other_camera
from dbnn_ros.data.synthetic.patterns import log_uniform, random_colour, smooth_noise, to_bytes
from dbnn_ros.health.soiling import SIZE, network_input, soiling_network
from dbnn_ros.images.resize import resize_labels, resize_mask, resize_picture
from dbnn_ros.io.soiling import SOILING_WEIGHTS

_PLACES = np.indices(SIZE, np.float32).T / SIZE


def clear_view(rng: Generator, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A picture and its ground. It is clear, but often has smooth ground, soft shade or haze."""
    rgb, indoors = resize_picture(read(path), (384, 288)), "floors" in path.parts
    labels = read(path.parents[1] / "labels" / f"{path.stem}.png")
    labels = resize_labels(labels, (384, 288))
    ground = labels == (1 if indoors else 3)
    if rng.uniform() < 0.3:
        weights = ground[..., None] * np.ones(3, np.float32)
        window = (int(rng.integers(5, 90)),) * 2
        smooth = cv2.blur(rgb * weights, window) / np.maximum(cv2.blur(weights, window), 1e-3)
        rgb = np.where(ground[..., None], to_bytes(smooth), rgb)
    if indoors and rng.uniform() < 0.7:
        rgb = furnish(rng, rgb, labels, ground)
    if rng.uniform() < 0.25:
        rgb = cast_shadows(rng, rgb, ground)
    return resize_picture(other_camera(rng, rgb) if rng.uniform() < 0.7 else rgb, SIZE), resize_mask(
        ground, SIZE
    )


def surface(rng: Generator, rgb: np.ndarray) -> np.ndarray:
    """Plain or mottled, and often of the ground's own colour."""
    like_the_ground = rgb[rng.integers(100, SIZE[1]), rng.integers(SIZE[0])] * rng.normal(1, 0.15)
    colour = random_colour(rng) * rng.uniform(0.1, 1.1) if rng.uniform() < 0.6 else like_the_ground
    mottle = log_uniform(rng, 0.3, 20) * smooth_noise(rng, SIZE, log_uniform(rng, 8, 60))
    return np.asarray(colour.astype(np.float32) + mottle[..., None])


def outline(rng: Generator) -> np.ndarray:
    radii = [log_uniform(rng, 0.07, 3), log_uniform(rng, 0.1, 0.9)]
    offsets = (_PLACES - rng.uniform((0, 0.2), (1, 1.3))) @ (np.eye(2) + rng.normal(0, 0.15, (2, 2))) / radii
    ragged = rng.uniform(0, 0.2) * smooth_noise(rng, SIZE, log_uniform(rng, 16, 120))
    return np.asarray(np.hypot(*offsets.T).T + ragged < 1)


def sample(rng: Generator, view: np.ndarray, ground: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The network's input, and the shares of each block that are plain and that are covered.

    A cover's surface is also put in the scene with a sharp edge, so that only the edge tells the two apart.
    """
    rgb, (plain, covered) = view.astype(np.float32), np.zeros((2, *ground.shape), np.float32)
    for share, region in ((0.25, ground), (0.08, ~ground), (0.2, None)):
        if rng.uniform() < share:
            sharp = (outline(rng) if region is None else region).astype(np.float32)
            inside = cv2.GaussianBlur(sharp, (0, 0), rng.uniform(0.2, 0.65))
            rgb += inside[..., None] * (surface(rng, rgb) - rgb)
            plain = np.maximum(plain, inside)
    if rng.uniform() < 0.25:
        contrast = rng.uniform(0.15, 0.8)
        rgb = rgb * np.float32(contrast) + np.float32(rng.integers(2) * rng.uniform(0, 220) * (1 - contrast))
    if rng.uniform() < 0.4:
        covered = cv2.GaussianBlur(outline(rng).astype(np.float32), (0, 0), log_uniform(rng, 1.0, 6))
        rgb += covered[..., None] * min(rng.uniform(0.9, 1.3), 1) * (surface(rng, rgb) - rgb)
    noisy = to_bytes(rgb + log_uniform(rng, 0.15, 3) * rng.standard_normal((*ground.shape, 1), np.float32))
    shares = cv2.merge([np.maximum(plain, covered), covered])
    if rng.integers(2):
        noisy, shares = cv2.flip(noisy, 1), cv2.flip(shares, 1)
    return network_input(noisy), cv2.resize(shares, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--steps", type=int, default=8000)
    arguments, rng = options.parse_args(), np.random.default_rng(0)
    paths = sorted(arguments.data.glob("streets/*/images/*"))
    paths += 4 * sorted(arguments.data.glob("floors/corridors/images/*"))
    views = [clear_view(rng, path) for path in paths]
    torch.manual_seed(0)
    network = soiling_network()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 8e-3, total_steps=arguments.steps, pct_start=0.1
    )
    for step in range(arguments.steps):
        batch = [sample(rng, *views[index]) for index in rng.integers(len(views), size=24)]
        inputs, hidden = (torch.from_numpy(np.stack(each)) for each in zip(*batch, strict=True))
        logits = network(inputs.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, (3 * hidden - 0.5).clip(0, 1))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 200 == 0:
            print(step, loss.item(), flush=True)
    save_file(network.state_dict(), SOILING_WEIGHTS)


if __name__ == "__main__":
    main()
