"""Decodes ``sensor_msgs/CompressedImage`` and image files to RGB."""

from __future__ import annotations

import io
import re
import warnings
from typing import Any

import cv2
import numpy as np
from PIL import Image

from dbnn_ros.images.codec import (
    BAYER,
    DEPTH_ENCODINGS,
    MAX_PIXELS,
    check_size,
    converted,
    decode_raw,
    notice,
    to_8_bits,
)
from dbnn_ros.images.jpeg import check_complete, decode_strictly
from dbnn_ros.util.errors import FrameError

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_ORIENTATION = 0x0112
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
    if mosaic and "compressed mono" in form:
        notice("image_transport made this Bayer camera grey; for colour, compress it after demosaicing")
    elif mosaic and pixels.ndim == 2:
        return converted(pixels, BAYER[mosaic[1]])
    if re.search(r"compressed rgba?(8|16)", form) and pixels.ndim == 3:
        # The publisher gave RGB to an encoder that expects BGR, and says so.
        return np.ascontiguousarray(pixels[..., :3])
    return _to_rgb(pixels)


def decode_file(data: bytes, bit_depth: int = 16) -> np.ndarray:
    """The content of an image file as uint8 H×W×3, turned as its EXIF orientation says."""
    return _to_rgb(to_8_bits(decode_pixels(data, upright=True), bit_depth))


def decode_pixels(data: bytes, upright: bool = False) -> np.ndarray:
    """The values as stored: grey, BGR or BGRA, of 8 or 16 bits."""
    # Pillow reads the declared size without decoding; OpenCV decodes 16-bit colour, and faster.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(io.BytesIO(data), formats=_FORMATS) as header:
                size, kind, mode = header.size, header.format, header.mode
                turned = upright and Image.Image.getexif(header).get(_ORIENTATION, 1) != 1
    except Image.DecompressionBombError as error:
        raise FrameError(f"the frame is too large; the limit is {MAX_PIXELS} pixels") from error
    except Exception as error:  # Pillow's header parsers raise many types.
        raise FrameError("the data is no JPEG, PNG or other known picture, or is truncated") from error
    check_size(*size)
    is_jpeg = kind in ("JPEG", "MPO")
    whole = decode_strictly(data, mode == "L") if is_jpeg else None
    if whole is not None and not turned:
        return whole
    if kind == "PNG" and b"IEND" not in data:
        raise FrameError("the PNG is truncated")
    try:
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR if turned else cv2.IMREAD_UNCHANGED
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise FrameError(f"the {kind} data is damaged")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise FrameError(f"the {kind} holds {pixels.dtype} values, as a depth image would")
    if is_jpeg and whole is None:  # The end of the data is at another corner of a turned picture.
        check_complete(data, decode_pixels(data) if turned else pixels)
    return pixels


def _to_rgb(pixels: np.ndarray) -> np.ndarray:
    channels = 1 if pixels.ndim == 2 else pixels.shape[2]
    if channels not in _TO_RGB:
        raise FrameError(f"a picture of {channels} channels is not supported")
    return cv2.cvtColor(pixels, _TO_RGB[channels])
