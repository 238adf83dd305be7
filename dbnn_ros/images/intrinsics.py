"""A camera's calibration, as ``sensor_msgs/CameraInfo`` states it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dbnn_ros.images.resize import Size, same_shape


@dataclass(frozen=True)
class Intrinsics:
    """``k`` (3×3) and ``d`` go with the raw picture, and ``r`` (3×3) and ``p`` (3×4) with the rectified one.

    ``window`` is the left, top, width and height of the sensor's pixels that the picture shows.
    """

    window: tuple[int, int, int, int]
    distortion_model: str
    d: np.ndarray
    k: np.ndarray
    r: np.ndarray
    p: np.ndarray
    frame_id: str = ""
    binning: tuple[int, int] = (1, 1)
    is_cropped: bool = False

    @classmethod
    def of(cls, info: Any) -> Intrinsics | None:
        """From a message of ROS 2, or of ROS 1 with its capitals. None if it states no size."""
        if not (info.width and info.height):
            return None
        d, k, r, p = (np.array(getattr(info, n if hasattr(info, n) else n.upper()), float) for n in "dkrp")
        roi = info.roi
        window = (roi.x_offset, roi.y_offset, roi.width or info.width, roi.height or info.height)
        return cls(
            window,
            info.distortion_model,
            d,
            k.reshape(3, 3),
            r.reshape(3, 3),
            p.reshape(3, 4),
            info.header.frame_id,
            (max(info.binning_x, 1), max(info.binning_y, 1)),
            window != (0, 0, info.width, info.height),
        )

    @property
    def size(self) -> Size:
        """Of the picture, as REP 104 defines it."""
        return max(self.window[2] // self.binning[0], 1), max(self.window[3] // self.binning[1], 1)

    def mismatch(self, size: Size, frame_id: str = "") -> str:
        """Why this is not the calibration of such a frame, or nothing if it may be."""
        if not same_shape(self.size, size):
            return "CameraInfo is for a {}x{} picture, and the frame is {}x{}".format(*self.size, *size)
        if frame_id and self.frame_id.lstrip("/") not in ("", frame_id.lstrip("/")):
            return f"CameraInfo is for '{self.frame_id}', and the frame is from '{frame_id}'"
        return ""

    def at(self, size: Size) -> Intrinsics:
        """The calibration of the same picture at another size, with binning and window folded in."""
        left, top, width, height = self.window
        x_scale, y_scale = size[0] / width, size[1] / height
        # Whole coordinates are pixel centres, so the picture's edge, at -0.5, is what stays put.
        x_shift, y_shift = (0.5 - left) * x_scale - 0.5, (0.5 - top) * y_scale - 0.5
        resize = np.array([[x_scale, 0, x_shift], [0, y_scale, y_shift], [0, 0, 1]])
        return replace(self, window=(0, 0, *size), binning=(1, 1), k=resize @ self.k, p=resize @ self.p)
