"""Writes that either happen whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def replace_folder(old: Path, new: Path, outdated: Collection[str]) -> None:
    """``new`` takes the name of ``old``, and those of its entries that are not ``outdated``.

    At every moment, each file is whole in one of the folders.
    """
    aside = old.rename(old.with_name(f"{old.name}.{os.getpid()}.old"))
    new.rename(old)
    for entry in list(aside.iterdir()):
        if entry.name not in outdated:
            entry.rename(old / entry.name)
    shutil.rmtree(aside)
