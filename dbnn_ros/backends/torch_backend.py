"""Runs the network in PyTorch, on a CPU or a GPU."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.backends.base import Workload
from dbnn_ros.networks.graph import Maps
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.traits import BACKENDS


class TorchBackend:
    """Every sample stays on the device in its final layout, so switching copies nothing."""

    def __init__(self, name: str, work: Workload, device: torch.device, channels_last: bool = True) -> None:
        self.name, self.device, self._input = name, device, work.input
        self._dtype: torch.dtype = getattr(torch, BACKENDS[name].precision)
        self._layout = torch.channels_last if channels_last else torch.contiguous_format
        self._graph = copy.deepcopy(work.graph).to(device, self._dtype)
        for parameter in self._graph.parameters():
            parameter.data = self._place(parameter.data)
        self._samples = [
            replace(sample, tensors={name: self._place(value) for name, value in sample.tensors.items()})
            for sample in work.samples
        ]

    def _place(self, tensor: Tensor) -> Tensor:
        """Always a copy, since a stored sample is only a view of its file."""
        dtype = self._dtype if tensor.is_floating_point() else tensor.dtype
        layout = self._layout if tensor.ndim == 4 else torch.contiguous_format
        return tensor.to(self.device, dtype, copy=True, memory_format=layout)

    def prepare(self, rgb: np.ndarray) -> Tensor:
        # Torch's pinned allocator reuses a block only after the copy from it has finished.
        staged = torch.empty(rgb.shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        np.copyto(staged.numpy(), rgb)
        return self._place(self._input.normalise(staged.to(self.device, non_blocking=True)[None]))

    def forward(self, prepared: Tensor, sample: int | None) -> Maps:
        graph = self._graph
        maps = graph(prepared) if sample is None else run_sample(graph, self._samples[sample], prepared)
        return {name: values[0].float().contiguous() for name, values in maps.items()}
