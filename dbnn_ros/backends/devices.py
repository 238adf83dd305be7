"""Chooses the device, and tells when it is lost."""

from __future__ import annotations

import logging
from functools import cache

import torch

from dbnn_ros.util.errors import SettingError

_log = logging.getLogger(__name__)


def fault_of(device: torch.device) -> str:
    """Why the device cannot add two numbers, if it cannot. After some CUDA errors it never will again."""
    try:
        (torch.ones(1, device=device) + 1).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return ""


@cache
def _best_device() -> torch.device:
    if not torch.cuda.is_available():
        _log.info("no CUDA device is available; running on the CPU")
    elif fault := fault_of(torch.device("cuda")):
        _log.warning(f"torch {torch.__version__} cannot use this GPU ({fault}); running on the CPU")
    else:
        return torch.device("cuda")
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
