"""Tells a whole JPEG from a damaged one. A lenient decoder paints what is missing grey, like tarmac."""

from __future__ import annotations

import re

import numpy as np
import simplejpeg

from dbnn_ros.util.errors import FrameError

_LOST_DATA = re.compile(
    r"(?i)premature|bad (huffman|arithmetic) code|instead of RST|inconsistent progression"
)
_PADDING = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MOST_STRAY_BYTES = 64
"""Webcams leave a few bytes of any value before a marker. Many mean that the decoder has lost its place."""
_FILL = 128
"""The grey of a block that had no data."""


def decode_strictly(data: bytes, grey: bool) -> np.ndarray | None:
    """Grey or BGR. None for what is only irregular, such as padding; FrameError for lost data."""
    try:
        pixels: np.ndarray = simplejpeg.decode_jpeg(data, "GRAY" if grey else "BGR", strict=True)
    except ValueError as error:
        padding = _PADDING.search(str(error))
        stray = int(padding[1]) if padding else 0
        if _LOST_DATA.search(str(error)) or (stray > _MOST_STRAY_BYTES and bytes(stray) not in data):
            raise FrameError(f"the JPEG is truncated or damaged ({error})") from error
        return None
    return pixels[..., 0] if grey else pixels


def check_complete(data: bytes, pixels: np.ndarray) -> None:
    """The decoder reports only its first complaint, so a harmless one can hide a later loss.

    A loss leaves the restart markers out of turn, or else the end of the picture without data.
    """
    restarts = re.findall(rb"\xff([\xd0-\xd7])", data[data.rfind(b"\xff\xda") : data.rfind(b"\xff\xd9")])
    in_turn = all(marker[0] % 8 == index % 8 for index, marker in enumerate(restarts))
    if not in_turn or (pixels[-2:, -24:] == _FILL).all() or data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        raise FrameError("the JPEG is truncated or damaged: part of the picture is missing")
