"""Whether a range sensor's readings can be used: whether it has any, and puts the floor where it is."""

from __future__ import annotations

import numpy as np

from dbnn_ros.sensors.buffer import Readings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import GeometryError

_FEW = 20
"""Readings in the camera's view. A depth image with fewer is dead."""
_ROUGH = 0.03
"""Metres."""
_NO_DROP = 300
"""Camera heights. No real floor lies this far down, but one in millimetres that are read as metres does."""


class RangeChecks:
    """It remembers which sensors have found the floor. After that, a floor that is too low is a drop."""

    def __init__(self) -> None:
        self._found_floor: set[tuple[int, str, float]] = set()

    def problem(
        self,
        camera: int,
        readings: Readings,
        in_view: np.ndarray,
        on_floor: np.ndarray,
        origin: np.ndarray,
        settings: GeometrySettings,
    ) -> str:
        """Why the readings are of no use, if they are not. The flags are the camera's, which is at
        ``origin``.

        Raises GeometryError if they are wrong. A wrong unit raises no error by itself, but it moves the
        floor.
        """
        role = readings.role
        if readings.planar or role == "scan":  # A level ring may rightly have nothing ahead.
            return ""
        if np.count_nonzero(in_view & readings.returned) < (_FEW if role == "depth" else 1):
            if role == "depth" or not readings.points.size:
                return f"the {role} input has no usable readings, so the camera works alone"
            return (
                "none of the cloud's points lies in the camera's view; check its TF, and that its axes are "
                "those of its frame (an optical frame has z ahead)"
            )
        x, y, z = readings.points[:, np.flatnonzero(on_floor & readings.returned)[::8]]
        height, key = float(origin[2]), (camera, role, settings.depth_scale)
        below = (height - z)[
            (height - z) * settings.max_range > height * np.hypot(x - origin[0], y - origin[1])
        ]
        if len(below) < _FEW:
            return ""
        low, middle, high = np.sort(below)[[len(below) // 10, len(below) // 2, -len(below) // 10]] / height
        misplaced = low > 1.2 + _ROUGH / height or (high < 0.3 and high < 1.2 * low) or high < 0.01
        if low > _NO_DROP or (misplaced and key not in self._found_floor):
            cure = "depth_scale, if its unit is not the usual one" if role == "depth" else "its unit and TF"
            raise GeometryError(
                f"the {role} input puts the floor {middle * height:.4g} m below the camera, which is "
                f"{height:.2f} m above the ground; check the camera's height, base_height, and {cure}"
            )
        if min(abs(low - 1), abs(middle - 1)) < 0.2:  # Most of it may lie down a ramp.
            self._found_floor.add(key)
        return ""
