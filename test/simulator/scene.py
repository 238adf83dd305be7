"""Solid boxes on ground that rises and falls along x, and what a ray meets there."""

from dataclasses import dataclass, field

import numpy as np

SKY, WALL, ROAD, PAVEMENT, TREE, CAR, PERSON = 0, 1, 3, 4, 5, 8, 9
"""Some of CamVid's classes."""
FAR = 1e4


def pose(x=0.0, y=0.0, z=0.0, yaw=0.0, pitch=0.0, roll=0.0):
    """Angles are in radians. A positive pitch is nose down."""
    (cy, cp, cr), (sy, sp, sr) = np.cos([yaw, pitch, roll]), np.sin([yaw, pitch, roll])
    first = [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr, x]
    second = [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr, y]
    return np.array([first, second, [-sp, cp * sr, cp * cr, z], [0, 0, 0, 1]])


@dataclass
class Box:
    """``x`` and ``y`` are the middle of its near face, from which it stretches along ``yaw``."""

    x: float
    y: float = 0.0
    width: float = 0.6
    top: float = 0.5
    bottom: float = 0.0
    length: float = 0.3
    label: int = TREE
    yaw: float = 0.0

    def local(self, x, y):
        """Places as distances behind the near face and to the left of its middle."""
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return cos * (x - self.x) + sin * (y - self.y), cos * (y - self.y) - sin * (x - self.x)

    def covers(self, x, y):
        along, across = self.local(x, y)
        return (along >= 0) & (along <= self.length) & (abs(across) <= self.width / 2)

    def outline(self, spacing):
        """2×N places round it, no further apart than ``spacing``."""
        along = np.linspace(0, self.length, int(self.length / spacing) + 2)
        across = np.linspace(-0.5, 0.5, int(self.width / spacing) + 2) * self.width
        a = np.r_[along, 0 * across + self.length, along[::-1], 0 * across]
        b = np.r_[0 * along + across[0], across, 0 * along + across[-1], across[::-1]]
        cos, sin = np.cos(self.yaw), np.sin(self.yaw)
        return np.stack([self.x + cos * a - sin * b, self.y + sin * a + cos * b])


@dataclass
class Scene:
    """``ground`` has the knots (x, z) of its profile. Ground between the ``unsafe`` values of x is labelled
    so."""

    boxes: list = field(default_factory=list)
    ground: tuple = ((-FAR, 0), (FAR, 0))
    unsafe: tuple = (FAR, FAR)

    def height(self, x):
        return np.interp(x, *zip(*self.ground, strict=True))

    def cast(self, origin, rays):
        """For rays 3×N: the multiple of each at which it hits, the label there, and the box's index or -1."""
        (x, y, z), rays = map(float, origin), np.asarray(rays, np.float32)
        reach, struck = np.full(rays.shape[1], np.inf, np.float32), np.full(rays.shape[1], -1, np.int8)
        with np.errstate(all="ignore"):
            for (x0, z0), (x1, z1) in zip(self.ground, self.ground[1:], strict=False):
                slope = float((z1 - z0) / (x1 - x0))
                descent = np.maximum(slope * rays[0] - rays[2], 0)  # A ray meets the ground from above only.
                found = float(z - z0 - slope * (x - x0)) / descent
                at = x + found * rays[0]
                hit = (found > 0) & (found < reach) & (at >= x0 - 1e-4) & (at <= x1 + 1e-4)
                np.copyto(reach, found, where=hit)
            at = x + reach * rays[0]
            ground = np.where((at > self.unsafe[0]) & (at < self.unsafe[1]), PAVEMENT, ROAD)
            up = 1 / rays[2]
            for index, box in enumerate(self.boxes):
                cos, sin = float(np.cos(box.yaw)), float(np.sin(box.yaw))
                along, across = 1 / (cos * rays[0] + sin * rays[1]), 1 / (cos * rays[1] - sin * rays[0])
                (a, b), half = map(float, box.local(x, y)), float(box.width / 2)
                slabs = [
                    (-a * along, float(box.length - a) * along),
                    (-(half + b) * across, (half - b) * across),
                ]
                slabs.append((float(box.bottom - z) * up, float(box.top - z) * up))
                first, second, third = (np.minimum(*slab) for slab in slabs)
                enter = np.maximum(np.maximum(first, second), third)
                first, second, third = (np.maximum(*slab) for slab in slabs)
                hit = (enter > 0) & (enter < np.minimum(np.minimum(first, second), np.minimum(third, reach)))
                np.copyto(reach, enter, where=hit)
                struck[hit] = index
        labels = np.array([box.label for box in self.boxes] + [0])[struck]
        labels = np.where(struck >= 0, labels, np.where(np.isfinite(reach), ground, SKY))
        return reach, labels.astype(np.uint8), struck


def stepped(edge, drop=0.0, slope=0.0):
    """Ground that lies ``drop`` lower beyond ``edge``, and climbs on by ``slope``."""
    return (-FAR, 0), (edge, 0), (edge + 1e-3, -drop), (FAR, slope * (FAR - edge) - drop)
