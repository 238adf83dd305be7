"""What this machine's processor is and can do."""

from __future__ import annotations

import platform
from functools import cache
from pathlib import Path


@cache
def _described(key: str) -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return ""
    return next((line.partition(": ")[2] for line in lines if line.startswith(key)), "")


def processor_name() -> str:
    return _described("model name") or platform.machine()


def sums_bytes_safely() -> bool:
    """x86 processors without VNNI add pairs of products in 16 bits, which 8-bit weights overflow."""
    return platform.machine().lower() not in ("x86_64", "amd64", "i686") or "vnni" in _described("flags")
