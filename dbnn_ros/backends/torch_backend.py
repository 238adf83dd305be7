"""Runs the network in PyTorch, on a CPU or a GPU."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.backends.bank import Bank
from dbnn_ros.backends.base import Workload
from dbnn_ros.backends.cuda_graph import record, upload
from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.sources import WeightSample
from dbnn_ros.settings.specs import BACKENDS

_ALIGNMENT = 64
"""Numbers. Each tensor of a bank starts on a multiple, as fast convolutions want."""
_OWN: dict[str, Any] = {"recurse": False, "remove_duplicate": False}


class TorchBackend:
    """A backend that is not ``tuned`` keeps the layout and the modules that the network was written with."""

    def __init__(self, name: str, work: Workload, device: torch.device, tuned: bool = True) -> None:
        self.name, self.device, self._tuned = name, device, tuned
        self._dtype: torch.dtype = getattr(torch, BACKENDS[name].precision)
        self._input = work.input
        self._dropouts = [WeightSample(dropout_seed=s.dropout_seed) for s in work.samples if work.has_dropout]
        self._graph = copy.deepcopy(work.graph)
        for module in self._graph.modules():
            for key, tensor in [*module.named_parameters(**_OWN), *module.named_buffers(**_OWN)]:
                _assign(module, key, self._place(tensor.detach()))
        self.bank = self._bank(work, work.varied)
        self._recorded: dict[torch.Size, tuple[Tensor, Callable[[], Maps] | None]] = {}

    @property
    def can_record(self) -> bool:
        """Whether its passes may be a part of a CUDA graph. Dropout draws its masks on the host."""
        return self._tuned and self.device.type != "cpu" and not self._dropouts

    @property
    def is_graph(self) -> bool:
        return self.can_record and all(replay for _, replay in self._recorded.values())

    def _order(self, tensor: Tensor) -> Sequence[int]:
        """Of the axes in memory."""
        return (0, 2, 3, 1) if self._tuned and tensor.ndim == 4 else range(tensor.ndim)

    def _place(self, tensor: Tensor) -> Tensor:
        dtype = self._dtype if tensor.is_floating_point() else tensor.dtype
        layout = torch.channels_last if self._tuned and tensor.ndim == 4 else torch.contiguous_format
        return tensor.to(self.device, dtype, memory_format=layout)

    def _bank(self, work: Workload, names: Sequence[str]) -> Bank:
        """The graph's tensors of these names become views of it."""

        def flat(tensor: Tensor) -> Tensor:
            return F.pad(
                tensor.permute(*self._order(tensor)).flatten().float(), (0, -tensor.numel() % _ALIGNMENT)
            )

        def pack(tensors: Mapping[str, Tensor]) -> Tensor:
            return torch.cat([torch.empty(0), *(flat(tensors[name]) for name in names)])

        bank, start = Bank(work.trained, work.samples, pack, self.device, self._dtype), 0
        for name in names:
            like, (owner, _, key) = work.trained[name], name.rpartition(".")
            order, module = self._order(like), self._graph.get_submodule(owner)
            view = bank.live[start : start + like.numel()].view([like.size(axis) for axis in order])
            _assign(module, key, view.permute(np.argsort(order).tolist()))
            start += like.numel() + -like.numel() % _ALIGNMENT
        return bank

    def prepare(self, rgb: np.ndarray) -> Tensor:
        if self.device.type == "cpu" and self._tuned:
            return self._place(torch.from_numpy(self._input.pixels(rgb))[None].permute(0, 3, 1, 2))
        return self.as_input(upload(torch.tensor(rgb), self.device))

    def as_input(self, pixels: Tensor) -> Tensor:
        """From bytes H×W×3 that are on the device."""
        return self._place(self._input.normalise(pixels[None]))

    def forward(self, prepared: Tensor, sample: int | None) -> Maps:
        self.bank.select(sample)
        if self._dropouts and sample is not None:
            return _own_copy(run_sample(self._graph, self._dropouts[sample], prepared))
        if not self.can_record:
            return _own_copy(self._graph(prepared))
        # The recorded pass reads its weights from the bank, so one recording serves every sample.
        if prepared.shape not in self._recorded:
            fixed = torch.zeros_like(prepared)
            self._recorded[prepared.shape] = fixed, record(partial(self._graph, fixed), self.device)
        fixed, replay = self._recorded[prepared.shape]
        fixed.copy_(prepared)
        return _own_copy(replay() if replay else self._graph(fixed))

    def forward_on_device(self, prepared: Tensor, sample: Tensor | None) -> Maps:
        """A pass as a part of a larger graph. The sample's index is on the device."""
        self.bank.select_on_device(sample)
        return _own_copy(self._graph(prepared))


def _assign(module: nn.Module, key: str, tensor: Tensor) -> None:
    """Replace a parameter or a buffer by one that shares the memory of ``tensor``."""
    is_parameter = isinstance(getattr(module, key), nn.Parameter)
    setattr(module, key, nn.Parameter(tensor, requires_grad=False) if is_parameter else tensor)


def _own_copy(maps: Maps) -> Maps:
    plain = torch.contiguous_format
    return {
        name: values[0].to(torch.float32, copy=True, memory_format=plain) for name, values in maps.items()
    }
