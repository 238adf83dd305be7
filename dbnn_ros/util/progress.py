"""Shows on the terminal how far a long job is."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], job: str, total: int | None = None, unit: str = "frame") -> Iterator[T]:
    """A bar on the standard error, which a log file gets less often than a terminal."""
    interval = 0.2 if sys.stderr.isatty() else 10
    yield from tqdm(items, desc=job, total=total, unit=unit, mininterval=interval, delay=0.5)
