"""Runs the network in PyTorch, on a CPU or a GPU."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbnn_ros.model.backends.bank import Bank
from dbnn_ros.model.backends.base import Prepared, Workload
from dbnn_ros.model.backends.trunk import Trunk
from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.sources import WeightSample
from dbnn_ros.stream.kernels.transfer import upload
from dbnn_ros.util.specs import BACKENDS

_ALIGNMENT = 64
"""Numbers. Each tensor of a bank starts on a multiple, as fast convolutions want."""


class TorchBackend:
    """A backend that is not ``tuned`` keeps the layout and the modules that the network was written with."""

    splits = True
    """Whether a pass reuses a trunk that its frame has had."""

    def __init__(self, name: str, work: Workload, device: torch.device, tuned: bool = True) -> None:
        self.name, self.device, self._tuned = name, device, tuned
        self._dtype: torch.dtype = getattr(torch, BACKENDS[name].precision)
        self._input, self._trunk_of = work.input, work.trunk_rule
        self._dropouts = [WeightSample(dropout_seed=s.dropout_seed) for s in work.samples if work.has_dropout]
        self._graph = copy.deepcopy(work.graph)
        for module in self._graph.modules():
            stores: tuple[dict[str, Any], ...] = (module._parameters, module._buffers)
            for store in stores:
                store |= {key: self._place(v.detach()) for key, v in store.items() if v is not None}
            if tuned and device.type == "cpu" and _is_usual_pool(module):
                module.forward = _max_pool  # type: ignore[method-assign]
        self._banks = [self._bank(work, names) for names in work.varied]
        probe = self.prepare(work.input.probe_frame()).image
        self._trunk = Trunk(self._graph, work.late, probe) if work.late and tuned and self.splits else None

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
            store = module._parameters if key in module._parameters else module._buffers
            store[key] = view.permute(np.argsort(order).tolist())  # type: ignore[assignment]
            start += like.numel() + -like.numel() % _ALIGNMENT
        return bank

    def prepare(self, rgb: np.ndarray) -> Prepared:
        if self.device.type == "cpu" and self._tuned:
            return Prepared(self._place(torch.from_numpy(self._input.pixels(rgb))[None].permute(0, 3, 1, 2)))
        return Prepared(self._place(self._input.normalise(upload(torch.tensor(rgb), self.device)[None])))

    def forward(self, prepared: Prepared, sample: int | None, trunk: int | None = None) -> Maps:
        early = self._trunk_of(sample, trunk)
        self._banks[0].select(early)
        self._banks[1].select(sample)
        if self._trunk:  # Keeping what no other pass will want would only crowd the processor's caches.
            self._trunk.memory = None if trunk is None and early == sample else prepared.trunk(early)
        if self._dropouts and sample is not None:
            maps = run_sample(self._graph, self._dropouts[sample], prepared.image)
        else:
            maps = self._run(prepared.image)
        return {
            name: values[0].to(torch.float32, copy=True, memory_format=torch.contiguous_format)
            for name, values in maps.items()
        }

    def _run(self, image: Tensor) -> Maps:
        return self._graph(image)


class ReplayedBackend(TorchBackend):
    """Records a pass as a CUDA graph, once for each size, and then launches it with one call.

    The graph reads its weights from the banks, so switching the sample needs no new recording.
    """

    splits = False

    def __init__(self, name: str, work: Workload, device: torch.device) -> None:
        super().__init__(name, work, device)
        self._recorded: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Maps]] = {}

    def _run(self, image: Tensor) -> Maps:
        with torch.cuda.device(self.device):
            if image.shape not in self._recorded:
                self._recorded[image.shape] = self._record(torch.zeros_like(image))
            graph, fixed, maps = self._recorded[image.shape]
            fixed.copy_(image)
            graph.replay()
        return maps

    def _record(self, fixed: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Maps]:
        # Libraries choose their algorithms and allocate on their first calls, which may not be recorded.
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                self._graph(fixed)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            return graph, fixed, self._graph(fixed)


def _is_usual_pool(module: nn.Module) -> bool:
    if type(module) is not nn.MaxPool2d or module.ceil_mode or module.return_indices:
        return False
    return (module.kernel_size, module.stride, module.padding, module.dilation) == (3, 2, 1, 1)


def _max_pool(x: Tensor) -> Tensor:
    """ResNet's pooling. On a CPU, torch's own also finds indices, and takes as long as a whole stage."""
    for axis in (2, 3):
        even, odd = (x[(slice(None),) * axis + (slice(start, None, 2),)] for start in (0, 1))
        x = even.clone(memory_format=torch.channels_last)
        for start, count in ((0, odd.size(axis)), (1, x.size(axis) - 1)):
            part = x.narrow(axis, start, count)
            torch.maximum(part, odd.narrow(axis, 0, count), out=part)
    return x
