"""The aligned OCH_Y as one function of fixed shapes: (history, passes, flow) → (history, mixture).

It reads no value back, so a GPU can record it. Only the flows are resampled from frame to frame, so blur
does not build up in a prediction. Counts decay by γ = exp(-λ/N) as in Algorithm 1, with two departures: a
prediction keeps its own credit instead of splitting its nearest neighbour's, and the lightest codevector,
which is then the oldest, goes instead of a random one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.model.networks.graph import LOGITS, Maps
from dbnn_ros.posterior.variance import VARIANCE, information
from dbnn_ros.settings import Settings
from dbnn_ros.stream.kernels.compiled import kernels_for

_TRUST_FLOOR = 1e-3
"""Added on a skipped frame, so that a pixel with no trusted history still has weights to divide by."""
_ENOUGH_TRUST = 0.1
"""On a skipped frame, a pixel whose best history has less trust than this is partly a guess."""
_GUESS = 0.25
"""The share of its log-probabilities that a pure guess keeps: the same label, at little confidence."""
_SHARPENING = 1 / 6
"""Times the Laplacian. One bilinear sampling adds a twelfth of it on average, and as much again is
allowed for errors in the flow."""


class History(NamedTuple):
    """K slots, the oldest first. An empty slot has no count and no trust.

    Each of ``members`` holds a pass's maps, P×h×w, in its own frame. ``flows`` (K×3×h×w) has the accumulated
    flow that leads there from the current frame, with its trust, as ``kernels/plain.py`` defines it.
    """

    members: tuple[Tensor, ...]
    flows: Tensor
    counts: Tensor

    @classmethod
    def empty(cls, like: Tensor, settings: Settings) -> History:
        """For members of the shape and device of ``like``."""
        slots = max(settings.y_size, settings.burst, settings.samples_per_frame)
        members = tuple(torch.zeros_like(like) for _ in range(slots))
        return cls(members, like.new_zeros(slots, 3, *like.shape[1:]), like.new_zeros(slots))

    def tensors(self) -> list[Tensor]:
        return [*self.members, self.flows, self.counts]


def as_member(maps: Maps, variance_offset: float) -> Tensor:
    """A pass's maps as planes. Its variance becomes its own epistemic uncertainty, on its own frame."""
    own = {VARIANCE: information(maps[LOGITS], maps[VARIANCE] + variance_offset)} if VARIANCE in maps else {}
    return torch.cat(list({**maps, **own}.values()))


def with_epistemic(planes: Tensor, scored: Sequence[str], settings: Settings) -> Tensor:
    """The mean of the members' own, in place of their disagreement, which errors in the flow swell.

    A source of weights that gives no variance keeps the disagreement. A method with no posterior has none.
    """
    if not settings.method_spec.bayesian:
        planes[-2].zero_()
    elif VARIANCE in scored:
        planes[-2].copy_(planes[scored.index(VARIANCE) - len(scored) - 2].clamp_min(0))
    return planes


def fuse(
    history: History, fresh: Sequence[Tensor], flow: Tensor, classes: int, settings: Settings
) -> tuple[History, Tensor]:
    """Move the history on by the frame's ``flow``, add its passes (none, if it is skipped), and mix.

    Returns the new history, and the mixture as ``Mixer.planes`` gives it. Each pixel weighs a member by
    count × trust. All of a frame's own passes count, even if they are more than ``y_size``.
    """
    kernels, slots, added = kernels_for(flow), len(history.members), len(fresh)
    if not added:
        moved = history._replace(flows=kernels.compose(history.flows, flow))
        planes = kernels.mix(*moved, classes, _TRUST_FLOOR)
        # Where the flow finds no history, old labels lose their support and most of their confidence.
        known = moved.flows[:, 2].amax(dim=0) * (1 / _ENOUGH_TRUST)
        planes[:classes].mul_((_GUESS + known).clamp_max_(1))
        planes[-1].mul_(known.clamp_max_(1))
        return moved, planes

    kept = max(settings.y_size, added)
    oldest, unused = slots - (kept - added), slots - kept
    # The passes of an ordinary frame share one count, and each pass of a burst brings its own.
    counts = F.pad(history.counts, (0, added), value=1 / min(settings.samples_per_frame, added))
    counts = counts[oldest:] * (-(settings.y_decay / counts.sum()).clamp(1e-12, 30)).exp()
    past, flows = history.members[oldest:], history.flows[oldest:]
    flows = kernels.compose(flows, flow) if past else flows
    planes = kernels.mix([*past, *fresh], flows, counts, classes, 0.0)

    still = F.pad(flow.new_ones(added, 1, *flow.shape[1:]), (0, 0, 0, 0, 2, 0))
    members = (*[torch.zeros_like(fresh[0])] * unused, *past) if unused else past
    members += tuple(kernels.sharpen(member, _SHARPENING) for member in fresh)
    flows = F.pad(torch.cat([flows, still]), (0, 0, 0, 0, 0, 0, unused, 0))
    return History(members, flows, F.pad(counts, (unused, 0))), planes
