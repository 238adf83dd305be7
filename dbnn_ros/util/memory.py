"""The process's memory, on Linux."""

from __future__ import annotations

import ctypes
import gc
import math
import os
import sys
from contextlib import suppress
from pathlib import Path


def resident_mb(process: int | str = "self") -> float:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def release_memory() -> None:
    """Allocators keep what is freed, which after a weight set is hundreds of megabytes."""
    gc.collect()
    if "torch" in sys.modules:
        with suppress(RuntimeError):  # Some releases of torch raise here after a failed graph capture.
            sys.modules["torch"].cuda.empty_cache()
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. By default it unmaps them, and each frame faults them in again."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)


def available_bytes() -> float:
    """What the machine has left, or the container's limit if that is less. Infinite where neither is told."""
    limits = [math.inf]
    with suppress(OSError, IndexError):
        limits.append(1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
