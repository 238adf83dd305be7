"""Decodes the pixels of ``sensor_msgs/Image`` to RGB, with NumPy and OpenCV alone.

Messages are taken by their fields, so those of rclpy and of a bag reader both serve.
Every refusal is a FrameError, raised before the picture is allocated.
"""

from __future__ import annotations

import logging
from functools import cache
from typing import Any

import cv2
import numpy as np

from dbnn_ros.images.mismatch import check_buffer, check_values
from dbnn_ros.util.errors import FrameError

MAX_PIXELS = 8192 * 8192
MAX_SIDE = 16384

_log = logging.getLogger(__name__)

# ROS names a Bayer pattern from the first row and column, OpenCV from the second.
BAYER = {
    "rggb": cv2.COLOR_BayerBG2RGB,
    "bggr": cv2.COLOR_BayerRG2RGB,
    "gbrg": cv2.COLOR_BayerGR2RGB,
    "grbg": cv2.COLOR_BayerGB2RGB,
}
_ORDERS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    **{f"bayer_{pattern}": (1, code) for pattern, code in BAYER.items()},
}
# Encoding: channels, bytes a channel, conversion to RGB.
_PACKED: dict[str, tuple[int, int, int | None]] = {
    **{
        f"{order}{8 * size}": (channels, size, code)
        for order, (channels, code) in _ORDERS.items()
        for size in (1, 2)
    },
    **dict.fromkeys(("yuv422", "uyvy"), (2, 1, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, 1, cv2.COLOR_YUV2RGB_YUY2)),
}
_PLANAR = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}
_GUESSED = {"8uc1": "mono8", "8uc3": "bgr8", "8uc4": "bgra8"}
DEPTH_ENCODINGS = ("16uc1", "16sc1", "32fc1", "64fc1")


def check_size(width: int, height: int) -> None:
    if width <= 0 or height <= 0:
        raise FrameError(f"the frame is empty ({width}x{height})")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise FrameError(
            f"the frame is too large ({width}x{height}); the limit is {MAX_PIXELS} pixels "
            f"and {MAX_SIDE} a side"
        )


def decode_raw(message: Any, bit_depth: int = 16) -> np.ndarray:
    """An Image as uint8 H×W×3. ``bit_depth`` bits of each 16-bit value are in use."""
    encoding = message.encoding.strip().lower()
    if encoding in DEPTH_ENCODINGS:
        raise FrameError(f"{message.encoding} is a depth image; use a colour or mono camera topic")
    if encoding in _GUESSED:
        if encoding != "8uc1":
            notice(f"{encoding.upper()} names no colour order; reading it as {_GUESSED[encoding]}")
        encoding = _GUESSED[encoding]
    if encoding not in _PACKED and encoding not in _PLANAR:
        raise FrameError(f"the encoding {message.encoding[:40]!r} is not supported")
    width, height = int(message.width), int(message.height)
    check_size(width, height)

    if encoding in _PLANAR:
        if width % 2 or height % 2:
            raise FrameError(f"{encoding} needs an even width and height, not {width}x{height}")
        return converted(_rows(message, height * 3 // 2, width), _PLANAR[encoding])
    channels, size, conversion = _PACKED[encoding]
    if channels == 2 and width % 2:
        raise FrameError(f"{encoding} needs an even width, not {width}")
    check_buffer(message, channels * size)
    pixels = read_pixels(message, f"u{size}", channels)
    check_values(pixels, encoding, bit_depth)
    pixels = to_8_bits(pixels, bit_depth)
    return pixels if conversion is None else converted(pixels, conversion)


def converted(pixels: np.ndarray, conversion: int) -> np.ndarray:
    try:
        return cv2.cvtColor(pixels, conversion)
    except cv2.error as error:  # Older releases raise this for a mosaic of one or two rows.
        raise FrameError("a {1}x{0} frame is too small for its encoding".format(*pixels.shape)) from error


def read_pixels(message: Any, dtype: str, channels: int = 1) -> np.ndarray:
    """An Image's values as H×W×channels, without row padding, in this machine's byte order."""
    width, height = int(message.width), int(message.height)
    check_size(width, height)
    stored = np.dtype(dtype).newbyteorder(">" if message.is_bigendian else "<")
    rows = _rows(message, height, width * channels * stored.itemsize)
    return rows.view(stored).astype(dtype, copy=False).reshape(height, width, channels)


def read_output(message: Any) -> np.ndarray:
    """An image that the node published, as the array that it was made from."""
    dtype, channels = {"mono8": ("u1", 1), "32FC1": ("f4", 1), "rgb8": ("u1", 3)}[message.encoding]
    pixels = read_pixels(message, dtype, channels)
    return pixels[..., 0] if channels == 1 else pixels


def to_8_bits(pixels: np.ndarray, bit_depth: int) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    return np.minimum(pixels >> (bit_depth - 8), 255).astype(np.uint8)


def _rows(message: Any, rows: int, row_bytes: int) -> np.ndarray:
    data, step = np.frombuffer(message.data, np.uint8), int(message.step)
    if step < row_bytes:
        raise FrameError(f"step is {step}, but a row of this width takes {row_bytes} bytes")
    if data.size < rows * step:
        raise FrameError(f"data holds {data.size} bytes, but {rows} rows of {step} are declared")
    return np.ascontiguousarray(data[: rows * step].reshape(rows, step)[:, :row_bytes])


@cache
def notice(text: str) -> None:
    """Log a warning only the first time that it comes up."""
    _log.warning(text)
