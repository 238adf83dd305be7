"""Records a function of fixed shapes as a CUDA graph, so that one launch runs all of its kernels."""

from __future__ import annotations

import gc
import logging
import warnings
from collections.abc import Callable
from typing import TypeVar

import torch

T = TypeVar("T")

_log = logging.getLogger(__name__)


def upload(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy that does not wait. Torch reuses a pinned block only after the copy from it has finished."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def record(function: Callable[[], T], device: torch.device) -> Callable[[], T] | None:
    """A call that replays the kernels of ``function``, or None if they cannot be recorded.

    The function reads tensors that the caller keeps in place, and each replay overwrites the last result.
    The replay holds no reference to the function, so the graph is freed as soon as its owner is.
    """
    try:
        graph, result = _capture(function, device)
    except Exception as error:  # The user's model may do anything.
        cause = str(error).strip().partition("\n")[0][:300]
        _log.warning(f"this model cannot be recorded as a CUDA graph, so it runs more slowly: {cause}")
        return None

    def replay() -> T:
        with torch.cuda.device(device):
            graph.replay()
        return result

    return replay


def _capture(function: Callable[[], T], device: torch.device) -> tuple[torch.cuda.CUDAGraph, T]:
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            mode, collects = torch.cuda.get_sync_debug_mode(), gc.isenabled()
            try:
                function()  # Libraries choose algorithms and allocate on a first call, which is not recorded.
                with warnings.catch_warnings():  # Torch calls this a prototype.
                    warnings.simplefilter("ignore")
                    torch.cuda.set_sync_debug_mode("error")  # A wait raises, before it can spoil a capture.
                function()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
                stream.synchronize()
            gc.disable()  # If the collector destroyed another graph during the capture, CUDA would void it.
            try:
                with torch.cuda.graph(graph, stream=stream):
                    return graph, function()
            finally:
                if collects:
                    gc.enable()
