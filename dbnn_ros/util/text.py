"""Text files as editors save them."""

from __future__ import annotations

from itertools import accumulate
from pathlib import Path

_MOST_BYTES, _DEEPEST = 1_000_000, 50


def read_text(path: Path) -> str:
    """A text file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark."""
    data = path.read_bytes()
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")


def read_parameter_text(path: Path) -> str:
    """Raises ValueError for what no parameter file is, and a YAML parser would take long to refuse."""
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"it is over {_MOST_BYTES} bytes, which no parameter file is")
    text = read_text(path).replace("\r\n", "\n")
    if max(accumulate((sign in "[{") - (sign in "]}") for sign in text), default=0) > _DEEPEST:
        raise ValueError(f"its brackets are nested over {_DEEPEST} deep, as in no parameter file")
    return text
