"""Notices a raw buffer that is not what its encoding says. Read as declared, it would pass for a picture.

Each check rests on one fact: in a picture, neighbouring pixels are more alike than any others.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dbnn_ros.util.errors import FrameError

_SIGNATURES = {b"\xff\xd8\xff": ("JPEG", b"\xff\xd9"), b"\x89PNG": ("PNG", b"IEND")}
_LEAST_SIDE, _ROWS = 32, 12
"""Smaller pictures are not judged, and of the others only this many rows."""
_CLEARLY, _LEAST_DIFFERENCE = 0.6, 3.0
"""Another reading must be this much smoother, and the declared one differ by this many levels a pixel."""


def _roughness(rows: np.ndarray, gap: int = 1) -> float:
    return float(np.abs(rows[:, gap:] - rows[:, :-gap]).mean())


def _is_smoother(other: float, declared: float) -> bool:
    return declared > _LEAST_DIFFERENCE and other < _CLEARLY * declared


def _some_rows(pixels: np.ndarray) -> np.ndarray:
    return pixels[:: max(len(pixels) // _ROWS, 1)].astype(np.float32)


def check_buffer(message: Any, pixel_bytes: int) -> None:
    """Before the rows are cut: compressed data, or pixels of another size."""
    data, width, height = np.frombuffer(message.data, np.uint8), int(message.width), int(message.height)
    for start, (kind, end) in _SIGNATURES.items():
        if data[: len(start)].tobytes() == start and end in data.tobytes():
            raise FrameError(f"the {message.encoding} data is a {kind} file; publish it as a CompressedImage")
    held, rest = divmod(data.size, width * height)
    if rest or held == pixel_bytes or not 0 < held <= 8 or min(width, height) < _LEAST_SIDE:
        return
    rows = _some_rows(data.reshape(height, -1))
    # A mosaic and YUV repeat only every second pixel.
    period = pixel_bytes * (2 if pixel_bytes == 2 or "bayer" in message.encoding.lower() else 1)
    steps = np.abs(rows[:, period:] - rows[:, :-period])
    by_place = [float(steps[:, place::held].mean()) for place in range(held)]
    # In a grey scene the three colours are alike, so only the step from one pixel to the next stands out.
    in_threes = held == 3 and _is_smoother(min(by_place), max(by_place))
    if held < pixel_bytes or in_threes or _is_smoother(_roughness(rows, held), float(steps.mean())):
        raise FrameError(
            f"the data has {held} bytes a pixel, and {message.encoding} has {pixel_bytes}; correct the "
            "encoding"
        )


def check_values(pixels: np.ndarray, encoding: str, bit_depth: int) -> None:
    """``pixels`` is H×W×channels as declared."""
    if min(pixels.shape[:2]) < _LEAST_SIDE:
        return
    if pixels.dtype == np.uint16:
        _check_deep(pixels[:: max(len(pixels) // _ROWS, 1), :, 0], bit_depth)
    elif pixels.shape[2] == 2:
        first, second = (_roughness(_some_rows(pixels[..., channel]), 2) for channel in (0, 1))
        luma, chroma = (second, first) if encoding in ("yuv422", "uyvy") else (first, second)
        if _is_smoother(2 * luma, chroma):
            raise FrameError(
                f"the {encoding} data has brightness and colour swapped, as between UYVY and YUYV"
            )
    elif encoding == "mono8":
        across, down = _some_rows(pixels[..., 0]), _some_rows(pixels[..., 0].T)
        if all(_is_smoother(_roughness(lines, 2), _roughness(lines)) for lines in (across, down)):
            raise FrameError("the mono data is a Bayer mosaic; name its pattern, as in bayer_rggb8")


def _check_deep(rows: np.ndarray, bit_depth: int) -> None:
    declared, swapped = (values.astype(np.float32) for values in (rows, rows.byteswap()))
    if _roughness(swapped, 2) * declared.std() < 0.5 * _roughness(declared, 2) * swapped.std():
        raise FrameError("the 16-bit data has the other byte order; correct is_bigendian")
    used = int(rows.max()).bit_length()
    # Noise behind a cover is dark too, but it has far less spread than a picture.
    too_dark = used <= bit_depth - 4 and declared.std() > 2**used / 12 > 16
    if too_dark or np.mean(declared >= 2**bit_depth) > 0.05:
        raise FrameError(f"the data uses {used} bits, and bit_depth is {bit_depth}; set it to the camera's")
