"""Keeps two commands from changing one bundle at once."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dbnn_ros.util.errors import BundleError


@contextmanager
def changing(bundle: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves no file and ends with its process. Readers need none."""
    with ExitStack() as stack:
        # A bundle may not exist yet, and some network file systems have no locks.
        with suppress(OSError):
            folder = os.open(bundle.expanduser(), os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, folder)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BundleError(
                    f"{bundle} is locked: another dbnn command is changing it; wait for that to end"
                ) from None
        yield
