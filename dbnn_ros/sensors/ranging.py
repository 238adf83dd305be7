"""Depth images and point clouds as arrays. Messages are taken by their fields, from rclpy or a bag."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from dbnn_ros.images.codec import read_pixels
from dbnn_ros.util.errors import FrameError

MAX_POINTS = 10_000_000
FARTHEST = 1e6
"""Some sensors give the largest float for no return."""
_FIELD_TYPES = {7: "f4", 8: "f8"}
_MILLIMETRES = np.float32(0.001)


def read_depth(message: Any) -> tuple[np.ndarray, np.float32]:
    """The stored values H×W, and the metres in one unit. 0 and NaN are no reading.

    As REP 117 has it, -inf is too near to measure, and +inf is nothing within range.
    """
    if hasattr(message, "encoding"):
        encoding = message.encoding.lower()
        if encoding not in ("16uc1", "mono16", "32fc1"):
            raise FrameError(f"it is {message.encoding[:40]}, not 16UC1 in millimetres or 32FC1 in metres")
        if encoding == "32fc1":
            return read_pixels(message, "f4")[..., 0], np.float32(1)
        return _without_saturated(read_pixels(message, "u2")[..., 0]), _MILLIMETRES
    from dbnn_ros.images.compressed import decode_pixels  # Its decoders are not needed for raw images.

    form, data = message.format.lower(), bytes(message.data)
    if "rvl" in form:
        raise FrameError("it is compressed as RVL; set the transport's format to png")
    # compressedDepth puts 12 bytes before the PNG, with the two numbers that quantised inverse depth.
    stored = decode_pixels(data[12:] if "compresseddepth" in form else data)
    if stored.dtype != np.uint16 or stored.ndim != 2:
        raise FrameError(f"{message.format[:40]!r} holds no 16-bit depth")
    if not form.startswith("32fc1"):
        return _without_saturated(stored), _MILLIMETRES
    _, scale, offset = struct.unpack("<iff", data[:12])
    with np.errstate(divide="ignore"):
        metres = np.float32(scale) / (stored - np.float32(offset))
    return np.where(stored > 0, metres, np.float32(0)), np.float32(1)


def _without_saturated(millimetres: np.ndarray) -> np.ndarray:
    """Some sensors give the largest value for no reading."""
    return millimetres * (millimetres != 65535) if millimetres.max() == 65535 else millimetres


def read_scan(message: Any) -> np.ndarray:
    """The returns of a LaserScan as float32 3×N. As REP 117 has it, -inf is too near to measure."""
    if len(message.ranges) > MAX_POINTS:
        raise FrameError(f"it has {len(message.ranges)} ranges, and the limit is {MAX_POINTS}")
    ranges = np.asarray(message.ranges, np.float32)
    ranges = np.where(ranges == -np.inf, np.float32(message.range_min), ranges)
    # Many drivers give 0, or range_max itself, for no return.
    at = np.flatnonzero((ranges >= max(message.range_min, 1e-3)) & (ranges < message.range_max))
    angles = message.angle_min + message.angle_increment * at
    if not np.isfinite(angles).all() or not message.range_max > 0:
        raise FrameError("its angles or its range_max are not set")
    return np.asarray(ranges[at] * [np.cos(angles), np.sin(angles), 0 * angles], np.float32)


def read_cloud(message: Any, most: int) -> np.ndarray:
    """Up to about ``most`` finite points of a PointCloud2, evenly chosen, as float32 3×N."""
    fields = {field.name: field for field in message.fields}
    if any(name not in fields or fields[name].datatype not in _FIELD_TYPES for name in "xyz"):
        raise FrameError(f"it needs floating-point x, y and z, and has {', '.join(fields) or 'no fields'}")
    height, width, step = int(message.height), int(message.width), int(message.point_step)
    if height * width > MAX_POINTS:
        raise FrameError(f"it has {height * width} points, and the limit is {MAX_POINTS}")
    if not height * width:
        return np.empty((3, 0), np.float32)
    data = np.frombuffer(message.data, np.uint8)
    # Drivers get row_step wrong, and it only matters where rows are padded.
    row_step = (
        width * step if data.size == height * width * step else max(int(message.row_step), width * step)
    )
    order, strides = ">" if message.is_bigendian else "<", (row_step, step)
    try:
        axes = [
            np.ndarray(
                (height, width), order + _FIELD_TYPES[fields[n].datatype], data, fields[n].offset, strides
            )
            for n in "xyz"
        ]
    except (TypeError, ValueError) as error:
        raise FrameError(f"its {data.size} bytes do not hold {width}x{height} points of {step}") from error
    # A lidar has few rings, and each matters. So only a cloud as tall as a picture loses rows.
    excess = height * width / most
    rows = max(int(excess**0.5), 1) if height > 128 else 1
    columns = max(int(excess / rows), 1) | 1  # Odd, so as not to keep the same rings of an interleaved scan.
    points = np.stack([axis[::rows, ::columns].ravel() for axis in axes])
    with np.errstate(invalid="ignore"):
        reach = abs(points).max(axis=0)
        return points.compress((reach > 0) & (reach < FARTHEST), axis=1).astype(np.float32)
