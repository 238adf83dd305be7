"""Chooses the frames that would teach most. Each choice counts for the next.

A frame is worth the posterior's variance summed over its features X, which is the trace of X Λ⁻¹ Xᵀ for the
information Λ. Choosing it adds XᵀX to Λ, whatever its labels will be. So variances only fall, a stale one is
an upper bound, and few must be worked out again (Minoux's lazy greedy method).
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from dbnn_ros.data.recordings.feed import Feed
from dbnn_ros.data.recordings.frames import Selection, Source
from dbnn_ros.learning.own_ground.teach import Encoder
from dbnn_ros.linear_head import head
from dbnn_ros.linear_head.knowledge import Knowledge
from dbnn_ros.model.networks.dinov2 import TOKEN_FEATURES
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.util.errors import BundleError, SourceError

_LOOKED_AT, _TOKENS = 200, 256
"""Frames of a source, and tokens of a frame, at most."""
_SAME = 3.0
"""Grey levels. A small picture that differs less from a chosen one is a near-duplicate."""
_WORTH = 10.0
"""A chosen frame counts as this many, since it stands for its neighbours and its place."""


@dataclass(frozen=True)
class Candidate:
    source: int
    frame: int
    small: np.ndarray
    features: Tensor


def pick(sources: Sequence[Source], segmenter: Segmenter, count: int) -> list[tuple[int, int]]:
    """Each choice's source and frame, the best first. There are fewer only if the good frames are."""
    try:
        known = Knowledge.of(segmenter.engine.bundle)
    except BundleError:
        known = None
    encoder = Encoder(known, segmenter.engine.backend.device) if known else None
    candidates = []
    for number, source in enumerate(sources):
        if not source.count:
            raise SourceError(f"{source.name} has no known length; record it to a bag first")
        frames = [index for index in range(source.count) if index in source.selection]
        spans = tuple(
            range(index, index + 1) for index in frames[:: len(frames) // max(_LOOKED_AT, 2 * count) + 1]
        )
        for decoded in Feed(replace(source, selection=Selection(spans or (range(0),))), "pick", warm=False):
            if found := _describe(decoded.rgb, segmenter, encoder):
                candidates.append(Candidate(number, decoded.frame.index, *found))
    if not candidates:
        raise SourceError("every frame is covered or saturated, so none is worth labelling")
    width = candidates[0].features.size(1)
    precision = head.precision(known.sums()[0])[:width, :width].float() if known else torch.eye(width)
    return [(chosen.source, chosen.frame) for chosen in _greedy(candidates, precision, count)]


def _describe(
    rgb: np.ndarray, segmenter: Segmenter, encoder: Encoder | None
) -> tuple[np.ndarray, Tensor] | None:
    """A small picture, and the features. A bundle with no information has only its epistemic uncertainty,
    and then the picture itself says which frames are alike.
    """
    small = cv2.resize(rgb, (16, 12), interpolation=cv2.INTER_AREA).astype(np.float32)
    if encoder:
        view = segmenter.view_of(rgb)
        if view is None:
            return None
        tokens = encoder.tokens(view).reshape(TOKEN_FEATURES, -1).T.cpu()
        return small, tokens[:: len(tokens) // _TOKENS + 1].half()
    segmenter.reset()
    if (p := segmenter.step(rgb)).state != "ok":
        return None
    look = torch.nn.functional.normalize(torch.from_numpy(small - small.mean()).flatten(), dim=0)
    return small, look[None] * (100 * (p.mean(p.epistemic) or p.mean(p.entropy))) ** 0.5


def _greedy(candidates: Sequence[Candidate], precision: Tensor, count: int) -> list[Candidate]:
    chosen: list[Candidate] = []
    root = torch.linalg.cholesky(precision)
    # A near-duplicate comes last. Each entry also says how many had been chosen when it was worked out.
    queue = [(False, -float("inf"), -1, index) for index in range(len(candidates))]
    while queue and len(chosen) < count:
        *_, known, index = heapq.heappop(queue)
        one, features = candidates[index], candidates[index].features.float()
        if known == len(chosen):
            chosen.append(one)
            precision = precision + _WORTH * features.T @ features
            root = torch.linalg.cholesky(precision)
        else:
            white = torch.linalg.solve_triangular(root, features.T, upper=False)
            gain = float(white.square().sum()) / len(features)
            is_duplicate = any(abs(one.small - other.small).mean() < _SAME for other in chosen)
            heapq.heappush(queue, (is_duplicate, -gain, len(chosen), index))
    return chosen
