"""Bayesian semantic segmentation of camera streams for the cost of one forward pass."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dbnn_ros.util.errors import BundleError, DbnnError, FrameError, SettingError, SourceError
from dbnn_ros.util.version import __version__ as __version__

if TYPE_CHECKING:
    from dbnn_ros.importers.wrap import import_model
    from dbnn_ros.prediction import Prediction
    from dbnn_ros.segmenter import Segmenter

__all__ = [
    "BundleError",
    "DbnnError",
    "FrameError",
    "Prediction",
    "Segmenter",
    "SettingError",
    "SourceError",
    "import_model",
]

# These load torch, so they are imported on first use.
_LAZY = {
    "Prediction": "dbnn_ros.prediction",
    "Segmenter": "dbnn_ros.segmenter",
    "import_model": "dbnn_ros.importers.wrap",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(import_module(_LAZY[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
