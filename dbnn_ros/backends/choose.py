"""Picks a device and a backend, and holds each fast path to the plain one before using it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

from dbnn_ros.backends.base import Backend
from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.errors import BundleError, SettingError
from dbnn_ros.posterior.sources import WeightSample
from dbnn_ros.settings import Settings

_log = logging.getLogger(__name__)

# The most that a fast path's probabilities may differ from the plain ones, as mean total variation.
_TOLERANCE = {"torch": 5e-3, "torch-fp16": 0.02, "onnx": 1e-3, "onnx-int8": 0.25}


@cache
def _best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    _log.info("no CUDA device is available; running on the CPU")
    return torch.device("cpu")


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return _best_device()
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(
            f"device is '{name}', but torch {torch.__version__} finds {torch.cuda.device_count()} "
            "CUDA devices; use device 'auto' or 'cpu', or install a CUDA build of torch"
        )
    return device


@torch.no_grad()
def choose_backend(
    network: nn.Module,
    samples: Sequence[WeightSample],
    scale_and_shift: tuple[Tensor, Tensor],
    probe: np.ndarray,
    settings: Settings,
    ranges: Mapping[str, Tensor] | None = None,
) -> Backend:
    """``probe`` is a frame of the network's size; ``ranges`` turns ONNX Runtime to int8."""
    wants_onnx = settings.backend.startswith("onnx")
    has_onnx = bool(find_spec("onnxruntime") and find_spec("onnx"))
    if wants_onnx and not has_onnx:
        raise SettingError(f"the backend {settings.backend} needs: pip install onnxruntime onnx")
    if wants_onnx and settings.device.startswith("cuda"):
        raise SettingError(f"the backend {settings.backend} runs on the CPU, but device is {settings.device}")
    device = choose_device("cpu" if wants_onnx else settings.device)
    in_torch = partial(TorchBackend, network, samples, scale_and_shift, device)

    def in_onnx() -> Backend:
        from dbnn_ros.backends.onnx_backend import OnnxBackend

        return OnnxBackend(network, samples, scale_and_shift, (probe.shape[1], probe.shape[0]), ranges)

    candidates: dict[str, Callable[[], Backend]] = {}
    dropout = any(sample.dropout_seed is not None for sample in samples)
    if wants_onnx or (settings.backend == "auto" and device.type == "cpu" and has_onnx and not dropout):
        candidates["ONNX Runtime"] = in_onnx
    if device.type == "cuda" and settings.half_precision:
        candidates["half precision"] = partial(in_torch, torch.float16, channels_last=True)
    candidates["channels-last layout"] = partial(in_torch, channels_last=True)

    sample = 0 if samples and not dropout else None
    try:
        plain = TorchBackend(network, samples[:1], scale_and_shift, device)
        expected = _probabilities(plain, probe, sample)
    except Exception as error:  # The user's model, or a torch with no kernels for this GPU.
        size = f"{probe.shape[1]}x{probe.shape[0]}"
        raise BundleError(f"the model cannot run at {size} on {device}: {error}") from error
    for name, make in candidates.items():
        try:
            backend = make()
            gap = float((_probabilities(backend, probe, sample) - expected).abs().sum(dim=0).mean() / 2)
            if not gap <= _TOLERANCE[backend.name]:
                raise ArithmeticError(f"its probabilities differ from plain PyTorch's by {gap:.3g}")
        except Exception as error:  # Exporters and runtimes raise many types.
            cause = str(error).strip().partition("\n")[0][:300]
            if wants_onnx:
                raise SettingError(
                    f"the backend {settings.backend} cannot run this model: {cause}"
                ) from error
            _log.warning(f"{name} does not work for this model, so a slower path is used: {cause}")
        else:
            return backend
    return in_torch()


def _probabilities(backend: Backend, probe: np.ndarray, sample: int | None) -> Tensor:
    return backend.forward(backend.prepare(probe), sample).softmax(dim=0).cpu()
