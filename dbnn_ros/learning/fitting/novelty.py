"""Learns a network's novelty model from unlabelled frames."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from dbnn_ros.data.synthetic.augmentation import StrongAugmentation
from dbnn_ros.data.synthetic.nuisance import ground_class
from dbnn_ros.data.synthetic.patterns import log_uniform
from dbnn_ros.images.resize import resize_labels, size_of
from dbnn_ros.io.model import Model
from dbnn_ros.learning.fitting.frames import FitFrames
from dbnn_ros.model.networks.graph import LOGITS, Maps, watching
from dbnn_ros.model.novelty.head import anomaly_loss
from dbnn_ros.model.novelty.scorer import NoveltyScorer, entropy_share
from dbnn_ros.model.novelty.spec import NOVELTY, NoveltySpec
from dbnn_ros.model.novelty.taps import find_taps, named_taps
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.sources import WeightSample
from dbnn_ros.util.classes import ANOMALY, VOID
from dbnn_ros.util.progress import progress

_HEAD, _DISTANCE, _ENTROPY = 0.4, 0.4, 5.0
"""Weights of the signals, chosen on 30 photographs of real obstacles. The entropy's is multiplied by the
share of pasted pixels that it finds alone: most networks are confident on an anomaly, and uncertain only at
edges."""
_FALSE_ALARMS = 0.01
"""The share of pixels over a novelty of one half, in held-out frames with no objects."""
_TRIALS = 32
"""Frames from which each of those shares is measured."""
_REPLAYED, _MEMORY = 3, 48
"""A step takes one new frame and this many from the last few dozen, since the pass is what costs."""
_RATE = 4e-3


@dataclass(frozen=True)
class NoveltyOptions:
    """Each of the ``steps`` pastes objects into one more frame. With no ``layers``, they are found."""

    steps: int = 1000
    layers: tuple[str, ...] = ()
    cutouts: Sequence[np.ndarray] = ()


def plan_novelty(model: Model, layers: Sequence[str] = ()) -> NoveltySpec:
    """Which maps to read. A user's own serve the head, and the first two of them the distance."""
    network, probe = model.network, model.probe()
    if layers:
        taps = named_taps(network, probe, layers)
        compared = taps[:2]
    else:
        taps, compared = find_taps(network, probe, len(model.bundle.manifest.classes))
    with torch.no_grad(), watching(network, [tap.layer for tap in taps]) as seen:
        network(probe)
    widths = {tap: tap.planes(seen[tap.layer], probe).shape[3] for tap in taps}
    ordered = tuple(sorted(taps, key=widths.__getitem__))
    return NoveltySpec(ordered, tuple(sorted(map(ordered.index, compared), reverse=True)))


class NoveltyFit:
    """Every pass takes the next of ``samples`` or the trained weights, as features move under a sample."""

    def __init__(
        self, model: Model, spec: NoveltySpec, samples: Sequence[WeightSample], frames: FitFrames, seed: int
    ) -> None:
        self._model, self._frames = model, frames
        self._samples = cycle([*samples, WeightSample()])
        self._layout = _fastest_layout(model)
        self._rng = np.random.default_rng(seed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._scorer = NoveltyScorer(spec, len(model.bundle.manifest.classes)).to(model.device)

    def run(self, options: NoveltyOptions) -> NoveltyScorer:
        scorer, frames, held_out, labels = self._scorer, self._frames.fitted, self._frames.held_out, []

        def familiar() -> Iterator[tuple[list[Tensor], Tensor]]:
            for rgb in progress(frames, "features", len(frames)):
                features, logits = self._pass(rgb)
                labels.append(self._labels(logits, rgb))
                yield scorer.compared(features), logits

        scorer.distance.fit(familiar())
        scorer.distance.fit_scale(scorer.compared(self._pass(rgb)[0]) for rgb in held_out)
        scenes = list(zip(frames, labels, strict=True))
        augment = StrongAugmentation(
            ground_class(labels),
            lambda rng: scenes[rng.integers(len(scenes))],
            options.cutouts,
            with_objects=0.85,
            most_objects=7,
        )
        self._train_head(augment, options.steps)
        scorer.eval().requires_grad_(False)
        self._set_blend(augment)
        return scorer

    def _input(self, rgb: np.ndarray) -> Tensor:
        return self._model.to_input(rgb).contiguous(memory_format=self._layout)

    @torch.no_grad()
    def _pass(self, rgb: np.ndarray) -> tuple[list[Tensor], Tensor]:
        network, image = self._model.network, self._input(rgb)
        with watching(network, self._scorer.layers) as seen:
            logits = run_sample(network, next(self._samples), image)
        return self._scorer.features([seen[layer] for layer in self._scorer.layers], image), logits

    def _labels(self, logits: Tensor, rgb: np.ndarray) -> np.ndarray:
        """The network's own, with void on the robot's body."""
        labels = resize_labels(logits[0].argmax(dim=0).to(torch.uint8).cpu().numpy(), size_of(rgb))
        if self._frames.body is not None:
            labels[self._frames.body] = VOID
        return labels

    def _train_head(self, augment: StrongAugmentation, steps: int) -> None:
        head, rng = self._scorer.head, self._rng

        def example() -> tuple[list[Tensor], Tensor]:
            rgb, labels = _zoomed(rng, *augment.donor(rng))
            features, _ = self._pass(augment(rng, rgb, labels))
            return features, torch.from_numpy(labels)[None].to(self._model.device)

        first = [example() for _ in range(2 * _REPLAYED)]
        by_tap = [torch.cat(maps) for maps in zip(*(features for features, _ in first), strict=True)]
        means = [maps.mean(dim=(0, 2, 3), keepdim=True) for maps in by_tap]
        # The floor keeps a channel that is nearly dead in these few frames from being blown up.
        deviations = [maps.std(dim=(0, 2, 3), keepdim=True) + 0.2 * maps.std() + 1e-6 for maps in by_tap]

        def standardised(features: list[Tensor], labels: Tensor) -> tuple[list[Tensor], Tensor]:
            parts = zip(features, means, deviations, strict=True)
            return [(part - mean).div_(deviation) for part, mean, deviation in parts], labels

        memory = deque((standardised(*pair) for pair in first), maxlen=_MEMORY)
        optimiser = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
        for step in progress(range(steps), "novelty", steps):
            optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / 20, 1 - step / steps)
            memory.append(standardised(*example()))
            optimiser.zero_grad()
            for index in (-1, *rng.integers(len(memory), size=_REPLAYED)):
                features, labels = memory[index]
                with torch.enable_grad():
                    anomaly_loss(head(features), labels).backward()
            optimiser.step()
        head.absorb(means, deviations)

    def _set_blend(self, augment: StrongAugmentation) -> None:
        scorer = self._scorer
        graph = replace(self._model, scorers={NOVELTY: scorer}).graph
        held_out = [(rgb, self._labels(self._pass(rgb)[1], rgb)) for rgb in self._frames.held_out]

        def trials(change: StrongAugmentation, signal: Callable[[Maps], Tensor]) -> tuple[np.ndarray, float]:
            """The signal on pasted objects, and the level that few other pixels pass."""
            values, truths = [], []
            for rgb, labels in progress(islice(cycle(held_out), _TRIALS), "threshold", _TRIALS):
                image = self._input(change(self._rng, rgb.copy(), labels := labels.copy()))
                values.append(signal(run_sample(graph, next(self._samples), image))[0, 0].cpu().numpy())
                truths.append(resize_labels(labels, size_of(values[-1])))
            found, truth = np.array(values), np.array(truths)
            return found[truth == ANOMALY], float(np.quantile(found[truth < ANOMALY], 1 - _FALSE_ALARMS))

        on_objects, level = trials(augment, lambda maps: entropy_share(maps[LOGITS]))
        recall = np.count_nonzero(on_objects > level) / max(len(on_objects), 1)
        scorer.blend.copy_(torch.tensor([_HEAD, _DISTANCE, _ENTROPY * recall, 0]))
        scorer.blend[-1] = -trials(replace(augment, with_objects=0), lambda maps: maps[NOVELTY])[1]


@torch.no_grad()
def _fastest_layout(model: Model) -> torch.memory_format:
    """Channels-last nearly halves a pass on a CPU, but a model that calls ``view`` may fail on it."""
    try:
        model.network(model.probe().contiguous(memory_format=torch.channels_last))
    except RuntimeError:
        return torch.contiguous_format
    return torch.channels_last


def _zoomed(rng: Generator, rgb: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A copy at the same size, since a network may take no other: a random part, perhaps mirrored."""
    size = size_of(rgb)
    scale = log_uniform(rng, 1, 1.4) * np.exp(np.maximum(rng.normal(0, 0.12, 2), 0))
    matrix = np.c_[np.diag(scale), rng.uniform(size=2) * (1 - scale) * size]
    if rng.uniform() < 0.5:
        matrix[0] = [-scale[0], 0, size[0] - 1 - matrix[0, 2]]
    return (
        cv2.warpAffine(rgb, matrix, size, borderMode=cv2.BORDER_REPLICATE),
        cv2.warpAffine(labels, matrix, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE),
    )
