"""Tells a stain from a thing that stands up, with one camera that moves.

In a picture that is projected onto the ground, a point at the height h lies H / (H - h) times too far from a
camera at the height H. So while the camera moves by b, the ground stays in its place, and that point seems to
come nearer by b·h / (H - h), wherever it is. A place is *level* if an earlier picture matches it much better
as it is than when it is shifted by so much, either way. Ground with no texture matches any shift, and so is
not measured. This is the plane-plus-parallax method (Irani and Anandan, ECCV 1996).
"""

from collections import deque
from functools import cache, lru_cache, partial

import cv2
import numpy as np

from dbnn_ros.costmap.costs import LETHAL, UPRIGHT
from dbnn_ros.images.resize import Size, size_of
from dbnn_ros.sensors.polar_view import PolarView, unit
from dbnn_ros.sensors.transforms import moved

_CELLS = 40
"""Cells of the view from above to one camera height. Its columns go along the camera's heading."""
_SIZE, _CAMERA = (8 * _CELLS, 3 * _CELLS), np.array([0, 1.5 * _CELLS, 1])
_SHIFT, _WINDOW = 5, (13, 13)
"""In cells: the parallax of a step, which sets the baseline, and the window that compares pictures."""
_BETTER, _NOISE = 2.0, 1.0
"""Times by which level ground must match better, and grey levels by which its pictures always differ."""
_MARGIN = 1.4
"""The baseline suits a step that is so many times lower, since a thing may look much like the ground."""
_LEAST_MATCHES = 15
_warp = partial(cv2.warpPerspective, dsize=_SIZE, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


class Parallax:
    """One camera's. It keeps a few pictures from above, each with its pose in the map's frame."""

    def __init__(self) -> None:
        self._earlier: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=6)

    def measure(
        self,
        rgb: np.ndarray,
        view: PolarView,
        pose: np.ndarray,
        step: float,
        costs: np.ndarray,
        suspect: np.ndarray,
    ) -> np.ndarray:
        """Which samples of the view lie well under ``step`` metres from the passable ground.

        It measures only if a ``suspect`` one is within reach. The foot of anything is level, and so is the
        rim of a pit. So along a bearing, all of a stretch that may be an obstacle must be level.
        """
        to_ground, from_picture, from_view, to_view = _maps(view, size_of(rgb))
        here = pose[np.ix_([0, 1, 3], [0, 1, 3])] @ to_ground
        baseline = _SHIFT * max(_MARGIN * view.origin[2] / step - 1, 1)
        moves = [(before, np.linalg.solve(there, here)) for before, there in self._earlier]
        travels = [np.linalg.norm(move @ _CAMERA - _CAMERA) for _, move in moves]
        usable = [each for each, far in zip(moves, travels, strict=True) if baseline <= far < 4 * baseline]
        now = cache(partial(_from_above, rgb, from_picture))
        if not moves or travels[0] > baseline / 4:
            self._earlier.appendleft((now(), here))
        if not usable or not _remap(suspect, from_view).any():
            return np.zeros_like(suspect)
        in_view, ground = _remap(view.pixels >= 0, from_view), _remap(costs < LETHAL, from_view)
        level = _remap(_level(now(), *usable[0], in_view, ground), to_view).T > 0
        inside = (suspect | (costs == UPRIGHT)).T
        stretches = np.cumsum(inside & np.diff(inside, prepend=False)).reshape(inside.shape)
        return np.asarray(level & ~(inside & np.isin(stretches, stretches[inside & ~level]))).T.copy()


def _from_above(rgb: np.ndarray, places: np.ndarray) -> np.ndarray:
    grey = cv2.blur(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), (rgb.shape[1] // 400 | 1, 1))
    return cv2.remap(grey, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]


def _remap(flags: np.ndarray, places: np.ndarray) -> np.ndarray:
    return cv2.remap(flags.view(np.uint8), places, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]


def _level(
    now: np.ndarray, before: np.ndarray, move: np.ndarray, in_view: np.ndarray, ground: np.ndarray
) -> np.ndarray:
    """All are views from above. By odometry, ``move`` takes a cell of this one to that of the one before."""
    along = (_CAMERA - np.linalg.solve(move, _CAMERA))[:2]
    along *= _SHIFT / np.linalg.norm(along)
    if (exact := _refined(move, before, now, ground)) is None:
        return np.zeros_like(in_view)
    in_both = cv2.erode(in_view & _warp(in_view, exact), np.ones((5, 5), np.uint8))
    now, before = (_detail(each, 1.2, _WINDOW[0]) for each in (now, _warp(before, exact)))

    def mismatch(shift: np.ndarray) -> np.ndarray:
        difference = now - cv2.warpAffine(before, np.c_[np.eye(2), shift], _SIZE)
        return np.asarray(cv2.blur(difference**2 * in_both, _WINDOW) + _NOISE**2)

    return np.asarray(_BETTER * mismatch(0 * along) < np.minimum(mismatch(along), mismatch(-along)))


def _detail(picture: np.ndarray, finest: float, widest: int) -> np.ndarray:
    picture = picture.astype(np.float32)
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), finest) - cv2.blur(picture, (widest, widest)))


def _refined(move: np.ndarray, before: np.ndarray, now: np.ndarray, ground: np.ndarray) -> np.ndarray | None:
    """Odometry and TF give the ground's homography only roughly, so its own texture gives the rest."""
    points = 12 * np.argwhere(cv2.erode(ground, np.ones((9, 9), np.uint8))[::12, ::12])[:, ::-1].astype(
        np.float32
    )
    if len(points) < _LEAST_MATCHES:
        return None
    details = (3 * _detail(each, 0.5, 41) + 128 for each in (now, _warp(before, move)))
    first, second = (each.clip(0, 255).astype(np.uint8) for each in details)
    there, status, _ = cv2.calcOpticalFlowPyrLK(first, second, points, None, winSize=(17, 17), maxLevel=2)
    if (found := status.ravel() > 0).sum() < _LEAST_MATCHES:
        return None
    rest, agree = cv2.findHomography(points[found], there[found], cv2.RANSAC, 1.0, maxIters=200)
    return None if rest is None or agree.sum() < _LEAST_MATCHES else move @ rest


@lru_cache(maxsize=8)
def _maps(view: PolarView, size: Size) -> tuple[np.ndarray, ...]:
    """For the view from above: its transform to the ground frame, and OpenCV's maps to it from a picture of
    this size, to it from the polar view, and back."""
    cos, sin = unit(view.bearings[len(view.bearings) // 2]) * view.origin[2] / _CELLS
    to_ground = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], float)
    to_ground[:2, 2] = view.origin[:2] - to_ground[:2] @ _CAMERA
    x, y, _ = np.tensordot(to_ground, [*np.indices(_SIZE[::-1])[::-1], np.ones(_SIZE[::-1])], 1)
    points = moved(np.linalg.inv(view.camera), np.stack([x, y, 0 * x]).reshape(3, -1)).reshape(3, *x.shape)
    sixteenths = np.dstack(view.model.at((16 * size[0], 16 * size[1])).project(points)[:2])
    ranges = view.origin[2] / np.maximum(-np.tan(view.elevations), 0.01)
    places = view.origin[:2, None, None] + unit(view.bearings)[:, None] * ranges[:, None]
    cells = np.tensordot(np.linalg.inv(to_ground), [*places, np.ones(view.pixels.shape)], 1)[:2]
    whole = (
        np.rint(np.dstack(tuple(each))).astype(np.int16) for each in (view.locate(x, y, 0.0)[1::-1], cells)
    )
    return to_ground, (sixteenths / 16 - 0.5).astype(np.float32), *whole
