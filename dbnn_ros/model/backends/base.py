"""What every backend offers, and what each is made from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.model.networks.graph import Graph, Maps
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.posterior.sources import WeightSample

_KEPT_TRUNKS = 4
"""A frame under ``mu`` has thirty, and uses none of them twice."""


class Backend(Protocol):
    """``name`` is its key in ``spec.BACKENDS``."""

    name: str
    device: torch.device

    def prepare(self, rgb: np.ndarray) -> Any:
        """Turn a uint8 frame of the network's size into an input, once for all its passes."""

    def forward(self, prepared: Any, sample: int | None, trunk: int | None = None) -> Maps:
        """Float32 maps on ``device``, under a sample or (None) the trained weights.

        With ``trunk``, the early layers may have that sample's weights, and run only once for all of this
        frame's passes that name it. The posterior's layers are independent, so the two make a sample of
        their own.
        """


@dataclass
class Prepared:
    """A frame's input, and what the early layers made of it under its first few samples."""

    image: Any
    _trunks: dict[int | None, dict[str, Any]] = field(default_factory=dict)

    def trunk(self, sample: int | None) -> dict[str, Any]:
        """Tensors by name, for the backend to fill if it is empty."""
        if len(self._trunks) < _KEPT_TRUNKS:
            self._trunks.setdefault(sample, {})
        return self._trunks.get(sample, {})


@dataclass(frozen=True)
class Workload:
    """``ranges``, as ``measure_ranges`` gives them, are needed for int8 only.

    With ``any_shape``, frames come in other sizes than the input's, of about the same area. ``late``
    names the layers that come after the *trunk*; with none, a pass is never split. ``products`` is the
    multiplications of one pass.
    """

    graph: Graph
    input: InputSpec
    samples: Sequence[WeightSample] = ()
    ranges: Mapping[str, Tensor] | None = None
    any_shape: bool = False
    late: frozenset[str] = frozenset()
    products: float = 0.0

    @property
    def has_dropout(self) -> bool:
        return any(sample.dropout_seed is not None for sample in self.samples)

    @cached_property
    def trained(self) -> dict[str, Tensor]:
        return dict(self.graph.state_dict())

    @cached_property
    def varied(self) -> tuple[list[str], list[str]]:
        """The tensors that differ between samples: those of the trunk, and the late ones."""
        named = dict.fromkeys(name for sample in self.samples for name in sample.tensors)
        names = [name for name in named if name in self.trained and self.trained[name].is_floating_point()]
        late = [name for name in names if name.rpartition(".")[0] in self.late]
        return [name for name in names if name not in late], late

    @property
    def trunk_rule(self) -> Callable[[int | None, int | None], int | None]:
        """From a pass's ``sample`` and ``trunk``, whose weights its trunk has. None is the trained ones.

        It holds nothing of this workload, so a backend may keep it after the samples are freed.
        """
        shared, splits = not self.varied[0], bool(self.late)
        return lambda sample, trunk: None if shared else trunk if splits and trunk is not None else sample
