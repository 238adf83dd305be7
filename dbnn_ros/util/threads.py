"""How the process's thread pools share its cores."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

T = TypeVar("T")


def shorten_spinning() -> None:
    """Call before torch is imported, which is when GNU OpenMP reads the setting.

    On x86, torch's idle threads spin for milliseconds, on the cores that ONNX Runtime and OpenCV
    need next. Not spinning at all is slower still, since torch then wakes them for each operation.
    """
    if platform.machine() == "x86_64" and "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


_before_limit: list[tuple[int, int]] = []
"""Torch's and OpenCV's thread counts from before the limit that is in force, if one is."""


def limit_threads(count: int) -> None:
    """Limit inference in the whole process. 0 undoes our own limit, and leaves the program's alone."""
    import cv2
    import torch

    if count and not _before_limit:
        _before_limit.append((torch.get_num_threads(), cv2.getNumThreads()))
    if _before_limit:
        for_torch, for_opencv = (count, count) if count else _before_limit.pop()
        torch.set_num_threads(for_torch)
        cv2.setNumThreads(for_opencv)


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, so each has its own pool."""
    return ThreadPoolExecutor(thread_name_prefix="dbnn")


def in_background(work: Callable[[], T]) -> Future[T]:
    """For work that lets go of the interpreter's lock, such as OpenCV's and our kernels."""
    try:
        return _helpers(os.getpid()).submit(work)
    except RuntimeError:  # Pools close when the main thread ends, though other threads may go on.
        done: Future[T] = Future()
        done.set_result(work())
        return done
