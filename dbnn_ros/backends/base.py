"""What every backend offers, and what each is made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.model.networks.graph import Graph, Maps
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.posterior.sources import WeightSample


class Backend(Protocol):
    """``name`` is its key in ``specs.BACKENDS``."""

    name: str
    device: torch.device

    def prepare(self, rgb: np.ndarray) -> Any:
        """Turn a uint8 frame of the network's size into an input, once for all its passes."""

    def forward(self, prepared: Any, sample: int | None) -> Maps:
        """Float32 maps on ``device``, under a weight sample or (None) the trained weights."""


@dataclass(frozen=True)
class Workload:
    """``ranges``, as ``measure_ranges`` gives them, are needed for int8 convolutions only.

    With ``any_shape``, frames come in other sizes than the input's, of about the same area.
    """

    graph: Graph
    input: InputSpec
    samples: Sequence[WeightSample] = ()
    ranges: Mapping[str, Tensor] | None = None
    any_shape: bool = False

    @property
    def has_dropout(self) -> bool:
        return any(sample.dropout_seed is not None for sample in self.samples)

    @cached_property
    def trained(self) -> dict[str, Tensor]:
        return dict(self.graph.state_dict())

    @cached_property
    def varied(self) -> list[str]:
        """The tensors that differ between samples."""
        named = dict.fromkeys(name for sample in self.samples for name in sample.tensors)
        return [name for name in named if name in self.trained and self.trained[name].is_floating_point()]
