"""Decodes ``sensor_msgs/CompressedImage`` and image files to RGB."""

from __future__ import annotations

import io
import re
import warnings
from typing import Any

import cv2
import numpy as np
from PIL import Image

from dbnn_ros.errors import FrameError
from dbnn_ros.images.codec import BAYER, DEPTH_ENCODINGS, MAX_PIXELS, check_size, decode_raw, to_8_bits

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_VIDEO = re.compile(r"[hx]\.?26[45]|hevc|av1|vp[89]|theora")
_TO_RGB = {1: cv2.COLOR_GRAY2RGB, 3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGB}


def is_depth(message: Any) -> bool:
    form = (message.encoding if hasattr(message, "encoding") else message.format).lower()
    return "compresseddepth" in form or form.partition(";")[0].strip() in DEPTH_ENCODINGS


def decode_message(message: Any, bit_depth: int = 16) -> np.ndarray:
    """An Image or a CompressedImage as uint8 H×W×3."""
    if hasattr(message, "encoding"):
        return decode_raw(message, bit_depth)
    form = message.format.lower()
    original = form.partition(";")[0].strip()
    if is_depth(message):
        raise FrameError(f"{message.format[:40]!r} is a depth image; use a colour or mono camera topic")
    if _VIDEO.search(form):
        raise FrameError(
            f"{message.format[:40]!r} is a video stream; republish it as raw, JPEG or PNG images"
        )
    pixels = to_8_bits(decode_pixels(bytes(message.data)), bit_depth)
    mosaic = re.fullmatch(rf"bayer_({'|'.join(BAYER)})(8|16)", original)
    if mosaic and pixels.ndim == 2:
        return cv2.cvtColor(pixels, BAYER[mosaic[1]])
    if re.search(r"compressed rgba?(8|16)", form) and pixels.ndim == 3:
        # The publisher gave RGB to an encoder that expects BGR, and says so.
        return np.ascontiguousarray(pixels[..., :3])
    return _to_rgb(pixels)


def decode_file(data: bytes, bit_depth: int = 16) -> np.ndarray:
    """The content of an image file as uint8 H×W×3."""
    return _to_rgb(to_8_bits(decode_pixels(data), bit_depth))


def decode_pixels(data: bytes) -> np.ndarray:
    """The values as stored: grey, BGR or BGRA, of 8 or 16 bits."""
    # Pillow reads the declared size without decoding; OpenCV decodes 16-bit colour, and faster.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(io.BytesIO(data), formats=_FORMATS) as header:
                size, kind = header.size, header.format
    except Image.DecompressionBombError as error:
        raise FrameError(f"the frame is too large; the limit is {MAX_PIXELS} pixels") from error
    except Exception as error:  # Pillow's header parsers raise many types.
        raise FrameError("the data is no JPEG, PNG or other known picture, or is truncated") from error
    check_size(*size)
    # libjpeg paints what is missing grey, which would pass for a picture.
    if kind in ("JPEG", "MPO") and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
        raise FrameError("the JPEG is truncated")
    if kind == "PNG" and b"IEND" not in data:
        raise FrameError("the PNG is truncated")
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise FrameError(f"the {kind} data is damaged")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise FrameError(f"the {kind} holds {pixels.dtype} values, as a depth image would")
    return pixels


def _to_rgb(pixels: np.ndarray) -> np.ndarray:
    channels = 1 if pixels.ndim == 2 else pixels.shape[2]
    if channels not in _TO_RGB:
        raise FrameError(f"a picture of {channels} channels is not supported")
    return cv2.cvtColor(pixels, _TO_RGB[channels])
