"""The costmap as a picture: turned to the robot's heading, with the corridor and what ends it."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import cv2
import numpy as np

from dbnn_ros.images.pictures import overlay
from dbnn_ros.images.resize import resize_labels, resize_picture, size_of
from dbnn_ros.util.classes import Classes

if TYPE_CHECKING:
    from dbnn_ros.costmap.update import CostmapUpdate

_WIDTH, _HEIGHT, _CAPTION = 480, 480, 72
_BEHIND = 0.15
"""The share of the picture that lies behind the robot."""
_INK, _PAPER, _LIMIT = (235, 235, 235), (24, 24, 28), (80, 200, 255)
_DOT, _TRACK, _FONT = (255, 90, 255), (255, 255, 0), cv2.FONT_HERSHEY_SIMPLEX
_KEY = {"free": 0, "costly": 90, "lethal": 100, "not seen": 255}
_UNIT_SQUARE = np.array([[-0.5, -0.5, 0.5, 0.5], [-0.5, 0.5, 0.5, -0.5]])
_PALETTE = np.full((256, 1, 3), _PAPER, np.uint8)
_PALETTE[0], _PALETTE[100] = (0, 150, 75), (255, 20, 20)
_PALETTE[1:100, 0] = np.linspace((140, 190, 60), (255, 160, 30), 99)


def top_down(update: CostmapUpdate, dots: np.ndarray | None = None) -> np.ndarray:
    """Green is free, yellow costly, red lethal, and dark is not seen. Ahead is up.

    An arrow shows where a track will be in a second.
    """
    settings, costmap = update.settings, update.costmap
    scale = (1 - _BEHIND) * _HEIGHT / settings.max_range
    to_picture = np.array([[0, -scale, _WIDTH / 2], [-scale, 0, (1 - _BEHIND) * _HEIGHT], [0, 0, 1]])
    to_cells = np.eye(3)
    to_cells[:2] = update.pose[:2][:, [0, 1, 3]] / costmap.resolution
    to_cells[:2, 2] -= np.array(costmap.origin) / costmap.resolution + 0.5
    cells = cv2.warpAffine(
        costmap.costs.view(np.uint8),
        (to_cells @ np.linalg.inv(to_picture))[:2],
        (_WIDTH, _HEIGHT),
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
        borderValue=(255,),
    )
    picture = cv2.applyColorMap(cells, _PALETTE)

    def pixels(places: np.ndarray) -> np.ndarray:
        return np.rint(places.T @ to_picture[:2, :2].T + to_picture[:2, 2]).astype(np.int32)

    ends, half = (settings.robot_front, -settings.robot_rear), settings.robot_width / 2
    cv2.fillPoly(picture, [pixels(np.array([np.repeat(ends, 2), [half, -half, -half, half]]))], _INK)
    if update.corridor is not None:
        free = update.corridor[:, : round(2 * update.free_distance / settings.resolution) + 1]
        cv2.polylines(picture, [pixels(np.hstack([free[:, :, 0], free[:, ::-1, -1]]))], True, _INK)
    for track in update.tracks():
        corners = track.centre[:, None] + track.size[:, None] * _UNIT_SQUARE
        cv2.polylines(picture, [pixels(corners)], True, _TRACK, 1, cv2.LINE_AA)
        start, end = (pixels(place).tolist() for place in (track.centre, track.centre + track.velocity))
        cv2.arrowedLine(picture, start, end, _TRACK, 2, cv2.LINE_AA, tipLength=0.25)
    if update.limit.place:
        cv2.circle(picture, pixels(np.array(update.limit.place)).tolist(), 9, _LIMIT, 2, cv2.LINE_AA)
    for centre in [] if dots is None else pixels(dots[:2]).tolist():
        cv2.circle(picture, centre, 2, _DOT, -1)
    for row, (word, cost) in enumerate(_KEY.items()):
        corner = np.array([6, _HEIGHT - 16 * (len(_KEY) - row)])
        cv2.rectangle(picture, corner.tolist(), (corner + 10).tolist(), _PALETTE[cost, 0].tolist(), -1)
        cv2.rectangle(picture, corner.tolist(), (corner + 10).tolist(), _INK)
        cv2.putText(picture, word, (corner + (15, 10)).tolist(), _FONT, 0.4, _INK, 1, cv2.LINE_AA)
    lines = [f"Speed limit {update.speed_limit:.1f} m/s, with {update.free_distance:.1f} m free"]
    lines += textwrap.wrap(f"Limited by {update.problem or update.limit}", 62, max_lines=2)
    caption = np.full((_CAPTION, _WIDTH, 3), _PAPER, np.uint8)
    for row, line in enumerate(lines):
        cv2.putText(caption, line, (6, 18 + 21 * row), _FONT, 0.45, _INK, 1, cv2.LINE_AA)
    return np.vstack([caption, picture])


def beside(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Side by side, with the lower one padded."""
    height = max(len(left), len(right))
    return np.hstack(
        [
            cv2.copyMakeBorder(p, 0, height - len(p), 0, 0, cv2.BORDER_CONSTANT, value=_PAPER)
            for p in (left, right)
        ]
    )


def camera_and_costmap(
    rgb: np.ndarray, mask: np.ndarray, classes: Classes, update: CostmapUpdate, dots: np.ndarray | None = None
) -> np.ndarray:
    """The frame over its mask, both with the limiting place ringed, beside ``top_down``.

    ``dots`` are places to show on all three, 3×N in the frame's ground frame.
    """
    (width, height), tall = size_of(rgb), (_HEIGHT + _CAPTION) // 2
    size = (min(2 * round(tall * width / height / 2), 2 * _WIDTH), tall)
    camera = resize_picture(rgb, size).copy()
    views = [camera, overlay(camera, resize_labels(mask, size), classes)]

    def draw(places: np.ndarray, radius: int, colour: tuple[int, int, int]) -> None:
        assert update.frame is not None
        lens = update.frame.scan.view
        columns, rows, shown = lens.project(places)
        for centre in np.rint(np.c_[columns, rows][shown] * size / lens.model.size).astype(int).tolist():
            for view in views:
                cv2.circle(view, centre, radius, colour, 2, cv2.LINE_AA)

    if update.frame and update.limit.place:
        draw(np.array([[*update.limit.place, 0]], np.float32).T, 12, _LIMIT)
    if dots is not None:
        draw(dots, 1, _DOT)
    return beside(np.vstack(views), top_down(update, dots))
