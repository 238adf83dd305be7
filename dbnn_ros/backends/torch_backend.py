"""Runs the network in PyTorch, on a CPU or a GPU."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.sources import WeightSample


class TorchBackend:
    """Every sample stays on the device in its final layout, so switching copies nothing."""

    def __init__(
        self,
        network: nn.Module,
        samples: Sequence[WeightSample],
        scale_and_shift: tuple[Tensor, Tensor],
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        channels_last: bool = False,
    ) -> None:
        self.device, self._dtype = device, dtype
        self.name = "torch" if dtype == torch.float32 else "torch-fp16"
        self._layout = torch.channels_last if channels_last else torch.contiguous_format
        self._network = copy.deepcopy(network).to(device, dtype)
        for parameter in self._network.parameters():
            parameter.data = self._place(parameter.data)
        self._samples = [
            replace(sample, tensors={name: self._place(value) for name, value in sample.tensors.items()})
            for sample in samples
        ]
        self._scale, self._shift = (part.to(device) for part in scale_and_shift)

    def _place(self, tensor: Tensor) -> Tensor:
        """Always a copy, since a stored sample is only a view of its file."""
        dtype = self._dtype if tensor.is_floating_point() else tensor.dtype
        layout = self._layout if tensor.ndim == 4 else torch.contiguous_format
        return tensor.to(self.device, dtype, copy=True, memory_format=layout)

    def prepare(self, rgb: np.ndarray) -> Tensor:
        # Torch's pinned allocator reuses a block only after the copy from it has finished.
        staged = torch.empty(rgb.shape, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        np.copyto(staged.numpy(), rgb)
        pixels = staged.to(self.device, non_blocking=True).permute(2, 0, 1).contiguous().float()
        return self._place(pixels.mul_(self._scale).add_(self._shift)[None])

    def forward(self, prepared: Tensor, sample: int | None) -> Tensor:
        if sample is None:
            logits = self._network(prepared)
        else:
            logits = run_sample(self._network, self._samples[sample], prepared)
        return logits[0].float().contiguous()
