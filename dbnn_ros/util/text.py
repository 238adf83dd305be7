"""Text files as editors save them."""

from __future__ import annotations

from pathlib import Path


def read_text(path: Path) -> str:
    """A text file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark."""
    data = path.read_bytes()
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
