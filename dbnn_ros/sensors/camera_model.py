"""Between points in a camera's optical frame (x right, y down, z ahead) and its pixels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from dbnn_ros.images.intrinsics import Intrinsics
from dbnn_ros.images.resize import Size
from dbnn_ros.util.errors import GeometryError

_COEFFICIENTS = {"plumb_bob": 14, "rational_polynomial": 14, "": 14, "equidistant": 4, "fisheye": 4}
_ANGLES = np.linspace(0, np.radians(110), 881)
"""Angles from the axis at which a lens's curve is tabulated. No usable lens reaches further."""


@dataclass(frozen=True)
class CameraModel:
    """For pictures of ``size``. ``k`` is fx, fy, cx and cy, and ``d`` is OpenCV's coefficients.

    As in image_geometry, TF's frame is that of the rectified picture, and of a stereo pair's first camera.
    ``rotation`` is CameraInfo's R for a raw picture, and ``baseline`` how far right the second camera lies.
    """

    size: Size
    k: tuple[float, ...]
    d: tuple[float, ...] = (0.0,) * 8
    fisheye: bool = False
    baseline: float = 0.0
    rotation: tuple[float, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)

    @classmethod
    def of(cls, camera: Intrinsics, size: Size, rectified: bool) -> CameraModel:
        """Raises GeometryError if the calibration cannot be used."""
        if problem := camera.mismatch(size):
            raise GeometryError(problem)
        scaled = camera.at(size)
        matrix = scaled.p if rectified and scaled.p[0, 0] else scaled.k
        k = tuple(matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist())
        if not (min(k[:2]) > 0 and np.isfinite([*k, *camera.d]).all()):
            raise GeometryError("CameraInfo is uncalibrated: its K has no focal length. Calibrate the camera")
        across, down = 2 * k[2] / size[0], 2 * k[3] / size[1]
        if not camera.is_cropped and abs(across - down) < 0.15 * abs(across) and not 0.72 < across < 1.28:
            raise GeometryError(
                f"CameraInfo's principal point is the centre of a picture {across:.2f} times as large as the "
                "one that it states; calibrate the camera at the size that it runs at"
            )
        baseline = float(-scaled.p[0, 3] / scaled.p[0, 0]) if scaled.p[0, 0] else 0.0
        if matrix is scaled.p:
            return cls(size, k, baseline=baseline)
        count = _COEFFICIENTS.get(
            camera.distortion_model.lower(), 14 * (len(camera.d) in (12, 14) or not camera.d.any())
        )
        if not count or camera.d[count:].any():
            raise GeometryError(
                f"the distortion '{camera.distortion_model[:40]}', with {len(camera.d)} coefficients, "
                "is none of OpenCV's; use the rectified topic"
            )
        rotation = camera.r if abs(camera.r @ camera.r.T - np.eye(3)).max() < 1e-3 else np.eye(3)
        d = tuple([*camera.d.tolist(), *[0.0] * count][:count])
        return cls(size, k, d, count == 4, baseline, tuple(rotation.ravel().tolist()))

    @property
    def offset(self) -> np.ndarray:
        """The pose of this picture's camera in TF's frame."""
        pose = np.eye(4)
        pose[:3, :3], pose[0, 3] = np.reshape(self.rotation, (3, 3)), self.baseline
        return pose

    def at(self, size: Size) -> CameraModel:
        (fx, fy, cx, cy), across, down = self.k, size[0] / self.size[0], size[1] / self.size[1]
        k = (fx * across, fy * down, (cx + 0.5) * across - 0.5, (cy + 0.5) * down - 0.5)
        return replace(self, size=size, k=k)

    def _radial(self, squared: np.ndarray) -> np.ndarray:
        """The factor by which the lens stretches a radius, or for a fisheye an angle, from its square."""
        d = self.d
        if self.fisheye:
            return 1 + squared * (d[0] + squared * (d[1] + squared * (d[2] + squared * d[3])))
        factor = 1 + squared * (d[0] + squared * (d[1] + squared * d[4]))
        return factor / (1 + squared * (d[5] + squared * (d[6] + squared * d[7]))) if any(d[5:8]) else factor

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Angles and their radii, for as long as the radius grows. Past that a polynomial folds back, and
        would show what is beside the robot as if it were ahead.
        """
        angles = _ANGLES if self.fisheye else _ANGLES[_ANGLES < np.radians(88)]  # noqa: SIM300
        plain = angles if self.fisheye else np.tan(angles)
        radii = plain * self._radial(plain**2)
        end = np.flatnonzero(np.diff(radii, append=-np.inf) <= 0)[0] + 1
        return angles[:end], radii[:end]

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For points 3×…: the nearest column and row, and whether that is in the picture."""
        (x, y, z), (fx, fy, cx, cy), widest = points, self.k, float(self._curve[0][-1])
        if self.fisheye:
            radius = np.hypot(x, y)
            angle = np.arctan2(radius, z)
            scale = angle * self._radial(angle**2) / np.maximum(radius, 1e-9)
            x, y, valid = x * scale, y * scale, angle < widest
        else:
            valid = z > 1e-3
            nearness = 1 / np.maximum(z, 1e-3)
            x, y = x * nearness, y * nearness
            if any(self.d):
                squared = x * x + y * y
                valid &= squared < np.tan(widest) ** 2
                squared *= valid
                factor, (p1, p2) = self._radial(squared), self.d[2:4]
                x, y = (
                    x * factor + 2 * p1 * x * y + p2 * (squared + 2 * x * x),
                    y * factor + p1 * (squared + 2 * y * y) + 2 * p2 * x * y,
                )
                if any(self.d[8:]):
                    x, y = self._prism_and_tilt(x, y, squared)
        columns, rows = np.rint(x * fx + cx), np.rint(y * fy + cy)
        valid &= (columns >= 0) & (columns < self.size[0]) & (rows >= 0) & (rows < self.size[1])
        return columns, rows, valid

    def _prism_and_tilt(
        self, x: np.ndarray, y: np.ndarray, squared: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """OpenCV's thin prism, and its sensor that is tilted about x and then about y."""
        s1, s2, s3, s4, about_x, about_y = self.d[8:]
        x, y = x + squared * (s1 + s2 * squared), y + squared * (s3 + s4 * squared)
        (cx, cy), (sx, sy) = np.cos([about_x, about_y]), np.sin([about_x, about_y])
        depth = sy * x - cy * sx * y + cy * cx
        return cx * x / depth, (cy * y - sx * sy * x) / depth

    def rays(self, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """3×N points on those pixels' rays, at a depth of 1. A ray that does not point ahead is NaN."""
        fx, fy, cx, cy = self.k
        x, y = (columns.ravel() - cx) / fx, (rows.ravel() - cy) / fy
        if self.fisheye:
            radius = np.maximum(np.hypot(x, y), 1e-9)
            angle = np.interp(radius, *self._curve[::-1], right=np.pi)
            x, y = np.where(angle < np.radians(88), np.tan(angle) / radius, np.nan) * np.stack([x, y])
        elif any(self.d):
            x, y = cv2.undistortPoints(np.stack([x, y], axis=1)[:, None], np.eye(3), np.array(self.d))[:, 0].T
        return np.stack([x, y, np.ones_like(x)]).astype(np.float32)
