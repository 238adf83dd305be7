"""How the process's thread pools share its cores."""

from __future__ import annotations

import os
import platform


def shorten_spinning() -> None:
    """Call before torch is imported, which is when GNU OpenMP reads the setting.

    On x86, torch's idle threads spin for milliseconds, on the cores that ONNX Runtime and OpenCV
    need next. Not spinning at all is slower still, since torch then wakes them for each operation.
    """
    if platform.machine() == "x86_64" and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
