"""Picks a device and a backend, and holds each fast path to the plain one before using it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import torch

from dbnn_ros.backends.base import Backend, Workload
from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.errors import BundleError, SettingError
from dbnn_ros.networks.graph import LOGITS, Maps
from dbnn_ros.settings import Settings
from dbnn_ros.traits import BACKENDS

_log = logging.getLogger(__name__)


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


def is_installed(backend: str) -> bool:
    return all(map(find_spec, BACKENDS[backend].packages))


@torch.no_grad()
def choose_backend(work: Workload, settings: Settings) -> Backend:
    """The first candidate that agrees with plain PyTorch. If none of torch's does, plain PyTorch runs."""
    asked = BACKENDS.get(settings.backend)
    device = _device_for(settings)
    specs = [work.input, *([work.input.shaped_like((3, 1))] if work.any_shape else [])]
    sample = 0 if work.samples and not work.has_dropout else None
    expected = []
    for spec in specs:
        try:
            plain = TorchBackend(
                "torch", replace(work, samples=work.samples[:1]), device, channels_last=False
            )
            expected.append(plain.forward(plain.prepare(spec.probe_frame()), sample))
        except Exception as error:  # The user's model, or a torch with no kernels for this GPU.
            cure = "; it takes one size only, so turn follow_shape off" if expected else ""
            raise BundleError(
                f"the model cannot run at {spec.width}x{spec.height} on {device}: {error}{cure}"
            ) from error
    for name in _candidates(settings, device, work.has_dropout):
        try:
            backend = _RUNTIMES[BACKENDS[name].runtime](name, work, device)
            for spec, maps in zip(specs, expected, strict=True):
                _check(
                    backend.forward(backend.prepare(spec.probe_frame()), sample),
                    maps,
                    BACKENDS[name].tolerance,
                )
        except Exception as error:  # Exporters and runtimes raise many types.
            cause = str(error).strip().partition("\n")[0][:300]
            if asked and asked.runtime != "torch":
                raise SettingError(f"the backend {name} cannot run this model: {cause}") from error
            _log.warning(
                f"{BACKENDS[name].title} does not work for this model, so a slower path is used: {cause}"
            )
        else:
            return backend
    return TorchBackend("torch", work, device, channels_last=False)


def _onnx_backend(name: str, work: Workload, device: torch.device) -> Backend:
    from dbnn_ros.backends.onnx_backend import OnnxBackend

    return OnnxBackend(name, work)


_RUNTIMES: dict[str, Callable[[str, Workload, torch.device], Backend]] = {
    "torch": TorchBackend,
    "onnx": _onnx_backend,
}


def _device_for(settings: Settings) -> torch.device:
    """Refuses a backend that was asked for by name and cannot run here."""
    name, asked = settings.backend, BACKENDS.get(settings.backend)
    if asked and not is_installed(name):
        raise SettingError(f"the backend {name} needs: pip install {' '.join(asked.packages)}")
    if not asked or "cuda" in asked.devices:
        return choose_device(settings.device)
    if settings.device.startswith("cuda"):
        raise SettingError(f"the backend {name} runs on the CPU, but device is {settings.device}")
    return torch.device("cpu")


def _candidates(settings: Settings, device: torch.device, dropout: bool) -> Iterator[str]:
    asked = BACKENDS.get(settings.backend)
    for name, traits in BACKENDS.items():
        if asked:  # A backend that cannot be named comes with its runtime.
            wanted = name == settings.backend or (traits.runtime == asked.runtime and not traits.selectable)
        else:
            wanted = traits.automatic and is_installed(name) and (traits.runs_dropout or not dropout)
        if (
            wanted
            and device.type in traits.devices
            and (settings.half_precision or traits.precision != "float16")
        ):
            yield name


def _check(found: Maps, expected: Maps, tolerance: float) -> None:
    """A scorer's map is compared as the logit of a probability."""
    for name, values in expected.items():
        if name == LOGITS:
            gap = (found[name].softmax(dim=0) - values.softmax(dim=0)).abs().sum(dim=0).mean() / 2
        else:
            gap = (found[name].sigmoid() - values.sigmoid()).abs().mean()
        if not gap <= tolerance:
            what = "probabilities" if name == LOGITS else f"values of {name}"
            raise ArithmeticError(f"its {what} differ from plain PyTorch's by {gap:.3g}")
