"""Picks a backend, and holds each fast path to the plain one before using it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from importlib.util import find_spec

import torch

from dbnn_ros.backends.base import Backend, Workload
from dbnn_ros.backends.devices import choose_device
from dbnn_ros.backends.reference import Reference
from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.settings import Settings
from dbnn_ros.settings.specs import BACKENDS
from dbnn_ros.util.errors import SettingError

Maker = Callable[[str, Workload, torch.device], Backend]

_log = logging.getLogger(__name__)


def is_installed(backend: str) -> bool:
    return all(map(find_spec, BACKENDS[backend].packages))


def resolve(settings: Settings) -> tuple[str, torch.device]:
    """The backend's name or ``auto``, and the device. Refuses a named backend that cannot run here."""
    name, asked = settings.backend, BACKENDS.get(settings.backend)
    if not asked or "cuda" in asked.devices:
        return name, choose_device(settings.device)
    if settings.prefer_gpu and (device := choose_device(settings.device)).type != "cpu":
        return "auto", device
    if not is_installed(name):
        raise SettingError(f"the backend {name} needs: pip install {' '.join(asked.packages)}")
    if settings.device.startswith("cuda"):
        raise SettingError(f"the backend {name} runs on the CPU, but device is {settings.device}")
    return name, torch.device("cpu")


@torch.no_grad()
def choose_backend(work: Workload, settings: Settings) -> Backend:
    """The first candidate that agrees with plain PyTorch. If none of torch's does, plain PyTorch runs."""
    asked, device = resolve(settings)
    reference = Reference(work, device)
    for name in _candidates(asked, device, work, settings.half_precision):
        for make in _RUNTIMES[BACKENDS[name].runtime](name, work, device):
            try:
                backend = make(name, work, device)
                reference.check(backend, BACKENDS[name].tolerance)
                return backend
            except Exception as error:  # Exporters and runtimes raise many types.
                cause = str(error).strip().partition("\n")[0][:300]
                _log.debug(f"{name}: {cause}")
        if name == asked != "torch":
            raise SettingError(f"the backend {name} cannot run this model: {cause}")
        _log.warning(
            f"{BACKENDS[name].title} does not work for this model, so a slower path is used: {cause}"
        )
    return TorchBackend("torch", work, device, tuned=False)


def _torch_makers(name: str, work: Workload, device: torch.device) -> Iterator[Maker]:
    yield TorchBackend


def _onnx_makers(name: str, work: Workload, device: torch.device) -> Iterator[Maker]:
    from dbnn_ros.backends.onnx_backend import OnnxBackend, SessionsBackend

    is_int8 = BACKENDS[name].precision == "int8"
    if work.ranges is None if is_int8 else work.samples:
        yield lambda *_: OnnxBackend(name, work)
    if work.ranges is not None or not is_int8:
        yield lambda *_: SessionsBackend(name, work)


_RUNTIMES = {"torch": _torch_makers, "onnx": _onnx_makers}
"""The ways in which each runtime can run a network, the best first."""


def _candidates(asked: str, device: torch.device, work: Workload, half_precision: bool) -> Iterator[str]:
    for name, spec in BACKENDS.items():
        if asked in BACKENDS:  # A backend that cannot be named comes with its runtime.
            wanted = name == asked or (spec.runtime == BACKENDS[asked].runtime and not spec.selectable)
        else:
            wanted = spec.automatic and is_installed(name) and (spec.runs_dropout or not work.has_dropout)
        if wanted and device.type in spec.devices and (half_precision or spec.precision != "float16"):
            yield name
