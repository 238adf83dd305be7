"""How a camera is mounted: which part of its picture is used, which way is up, and what is the robot."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dbnn_ros.images.resize import Size, resize_mask, same_shape, size_of
from dbnn_ros.util.errors import FrameError


@dataclass(frozen=True, eq=False)
class Mounting:
    """``crop`` is the pixels cut from the left, top, right and bottom, and ``turns`` the clockwise quarter
    turns that then make the picture upright. ``body`` is true on the robot, in the camera's whole picture.
    """

    crop: tuple[int, int, int, int] = (0, 0, 0, 0)
    turns: int = 0
    body: np.ndarray | None = None

    def framing(self, camera: Size) -> Framing:
        """Raises FrameError if the mounting does not fit pictures of this size."""
        left, top, right, bottom = self.crop
        if left + right >= camera[0] or top + bottom >= camera[1]:
            crop = f"{left}, {top}, {right} and {bottom} pixels"
            raise FrameError(f"the crop of {crop} leaves nothing of a {camera[0]}x{camera[1]} frame")
        if self.body is not None and not same_shape(size_of(self.body), camera):
            raise FrameError(
                "the self_mask is {}x{} and the frame {}x{}; paint the mask over a whole frame as the "
                "camera gives it, before any crop or rotation".format(*size_of(self.body), *camera)
            )
        framing = Framing(self, camera)
        if framing.body is not None and framing.body.all():
            raise FrameError("the self_mask covers all that the crop leaves")
        return framing


@dataclass(frozen=True, eq=False)
class Framing:
    """A mounting for pictures of one size. The *view* is what the network sees: cropped and upright."""

    mounting: Mounting
    camera: Size
    _outside: dict[Size, np.ndarray] = field(default_factory=dict)

    def _window(self, size: Size) -> tuple[slice, slice]:
        """The crop's rows and columns in a whole picture of ``size``, rounded inwards but never empty."""
        spans = []
        for axis in (1, 0):
            length, before, after = size[axis], self.mounting.crop[axis], self.mounting.crop[axis + 2]
            start = min(-(-before * length // self.camera[axis]), length - 1)
            stop = (self.camera[axis] - after) * length // self.camera[axis]
            spans.append(slice(start, max(stop, start + 1)))
        return spans[0], spans[1]

    def view_size(self, size: Size | None = None) -> Size:
        """When the whole picture has ``size``, which by default is the camera's."""
        rows, columns = self._window(size or self.camera)
        width, height = columns.stop - columns.start, rows.stop - rows.start
        return (height, width) if self.mounting.turns % 2 else (width, height)

    def view(self, picture: np.ndarray) -> np.ndarray:
        """The view of a whole picture of any size."""
        return np.ascontiguousarray(np.rot90(picture[self._window(size_of(picture))], -self.mounting.turns))

    def place(self, view: np.ndarray, size: Size) -> np.ndarray:
        """The inverse: a map of ``view_size(size)`` in a whole picture of ``size``, with zeros around it."""
        turned = np.rot90(view, self.mounting.turns)
        if size_of(turned) == size:
            return np.ascontiguousarray(turned)
        whole = np.zeros(size[::-1], view.dtype)
        whole[self._window(size)] = turned
        return whole

    @cached_property
    def body(self) -> np.ndarray | None:
        """The robot's body in the view, at no more than 480 pixels a side."""
        if self.mounting.body is None:
            return None
        body = self.view(resize_mask(self.mounting.body, self.camera))
        return resize_mask(body, (min(body.shape[1], 480), min(body.shape[0], 480)))

    def outside(self, size: Size) -> np.ndarray | None:
        """Where a whole picture of ``size`` is cropped away or shows the robot; None if nowhere."""
        body = self.mounting.body
        if body is None and not any(self.mounting.crop):
            return None
        if size not in self._outside:
            outside = ~self.place(np.ones(self.view_size(size)[::-1], bool), size)
            self._outside.clear()  # An output size seldom changes, so one is kept.
            self._outside[size] = outside if body is None else outside | resize_mask(body, size)
        return self._outside[size]
