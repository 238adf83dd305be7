"""Records a function of fixed shapes as a CUDA graph, so that one launch runs all of its kernels."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

import torch

T = TypeVar("T")

_log = logging.getLogger(__name__)


def upload(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy that does not wait. Torch reuses a pinned block only after the copy from it has finished."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


class Recorded(Generic[T]):
    """``function`` reads tensors that stay in place. Each call overwrites the result of the one before.

    Where it cannot be recorded, it runs kernel by kernel, and ``is_graph`` is false.
    """

    def __init__(self, function: Callable[[], T], device: torch.device) -> None:
        self._function, self._device = function, device
        self._replay: tuple[torch.cuda.CUDAGraph, T] | None = None
        if device.type != "cuda":
            return
        try:
            self._replay = _record(function, device)
        except Exception as error:  # The user's model may do anything.
            cause = str(error).strip().partition("\n")[0][:300]
            _log.warning(f"this model cannot be recorded as a CUDA graph, so it runs more slowly: {cause}")

    @property
    def is_graph(self) -> bool:
        return self._replay is not None

    def __call__(self) -> T:
        if self._replay is None:
            return self._function()
        with torch.cuda.device(self._device):
            self._replay[0].replay()
        return self._replay[1]


def _record(function: Callable[[], T], device: torch.device) -> tuple[torch.cuda.CUDAGraph, T]:
    with torch.cuda.device(device):
        stream, graph, pool = torch.cuda.Stream(), torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function()  # Libraries choose algorithms and allocate on a first call, which may not be recorded.
            mode = torch.cuda.get_sync_debug_mode()
            torch.cuda.set_sync_debug_mode("error")  # A wait raises here, before it can spoil a capture.
            try:
                function()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                stream.synchronize()
            try:
                with torch.cuda.graph(graph, pool, stream):
                    return graph, function()
            except Exception:
                # A failed capture leaves the allocator capturing, and its next empty_cache() would assert.
                for release in ("_cuda_endAllocateToPool", "_cuda_releasePool"):
                    with suppress(AttributeError, RuntimeError):
                        getattr(torch._C, release)(torch.cuda.current_device(), pool)
                raise
