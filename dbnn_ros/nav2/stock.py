"""The parts of Nav2's parameters that connect its costmaps, collision monitor and controller to the node."""

from __future__ import annotations

from typing import Any

import yaml

from dbnn_ros.costmap.corridor import CREEP_SPEED, stop_zone_depth
from dbnn_ros.settings import NodeSettings
from dbnn_ros.settings.geometry import GeometrySettings

LAYER, SOURCE, ZONE = "dbnn_obstacles", "dbnn", "DbnnStop"
MAX_AGE = 1.0
"""Seconds. The node reports an older frame as late, so Nav2 never times out while the status is ok."""
STALE_AFTER = NodeSettings().stale_after
_CAMERA_OFFSET = 5.0
"""Metres allowed for the way from the robot's frame to the camera, from which the range counts."""
_ANY = 10_000.0
_GAP, _CREEP_GAP = 0.25, 0.1
"""Metres that the monitor leaves between a mark and a robot that backs up, or that creeps."""


def obstacle_layer(settings: GeometrySettings, node: str, stale_after: float = STALE_AFTER) -> dict[str, Any]:
    """Nav2 tests heights in the costmap's frame, where a hill moves them, so every height is taken."""
    heights = {"min_obstacle_height": -_ANY, "max_obstacle_height": _ANY}

    def source(topic: str, marks: bool) -> dict[str, Any]:
        return {
            "topic": f"{node}/{topic}",
            "data_type": "PointCloud2",
            "marking": marks,
            "clearing": not marks,
            **heights,
            "obstacle_max_range" if marks else "raytrace_max_range": 1.5 * settings.max_range
            + _CAMERA_OFFSET,
            "expected_update_rate": stale_after,
        }

    return {
        "plugin": "nav2_costmap_2d::ObstacleLayer",
        "enabled": True,
        "combination_method": 1,
        **heights,
        "observation_sources": "dbnn_marks dbnn_clearing",
        "dbnn_marks": source("obstacles", marks=True),
        "dbnn_clearing": source("clearing", marks=False),
    }


def monitor_source(node: str, max_age: float = MAX_AGE, stale_after: float = STALE_AFTER) -> dict[str, Any]:
    """The monitor counts from a cloud's stamp, so it allows for a frame's age and the wait for the next."""
    return {
        "type": "pointcloud",
        "topic": f"{node}/obstacles",
        "min_height": -5.0,
        "max_height": 5.0,
        "source_timeout": round(max_age + stale_after, 3),
        "enabled": True,
    }


def stop_zone(settings: GeometrySettings, speed: float) -> dict[str, Any]:
    """It stops motion towards a mark, and leaves the robot free to turn on the spot and to back away.

    A stop cancels the turn too, and DWB seldom turns without creeping, so creeping may come nearer.
    """
    front, rear, half = settings.robot_front, -settings.robot_rear, settings.robot_width / 2
    depth, middle = stop_zone_depth(settings, speed), (front + rear) / 2
    least = stop_zone_depth(settings, CREEP_SPEED, _CREEP_GAP)

    def zone(start: float, end: float, side: float, slowest: float, fastest: float) -> dict[str, Any]:
        corners = [
            [round(x, 3), round(y, 3)] for x, y in ((end, side), (end, -side), (start, -side), (start, side))
        ]
        limits = {"linear_min": slowest, "linear_max": fastest, "theta_min": -_ANY, "theta_max": _ANY}
        return {"points": str(corners), **limits}

    return {
        "type": "velocity_polygon",
        "action_type": "stop",
        "min_points": 1,
        "sources_names": [SOURCE],
        "visualize": False,
        "enabled": True,
        "velocity_polygons": ["creeping", "forward", "backward", "turning"],
        "creeping": zone((middle + front) / 2, front + least, half, 0.001, CREEP_SPEED),
        "forward": zone((middle + front) / 2, front + depth, half, 0.001, _ANY),
        "backward": zone(rear - _GAP, (middle + rear) / 2, half, -_ANY, -0.001),
        "turning": zone(middle - 0.01, middle + 0.01, 0.01, -_ANY, _ANY),
    }


def stock_nav2(settings: GeometrySettings, node: str = "/dbnn") -> str:
    """YAML to merge into Nav2's parameters by hand."""
    grid = {
        "plugin": "nav2_costmap_2d::StaticLayer",
        "map_topic": f"{node}/costmap",
        "map_subscribe_transient_local": True,
    }
    local = {LAYER: obstacle_layer(settings, node), "dbnn_grid": grid}
    monitor = {
        SOURCE: monitor_source(node),
        ZONE: stop_zone(settings, settings.crawl_speed if settings.max_speed else 1.0),
    }
    parts: dict[str, Any] = {
        f"'dbnn nav2' merges all this into your file, and fits it to your robot. By hand, add {LAYER} to\n"
        "# the plugins of both costmaps, before the inflation layer. For graded costs, also make dbnn_grid\n"
        "# the first plugin of a rolling costmap, and set trinary_costmap to false there. If that costmap\n"
        f"# tracks unknown space, give its {LAYER} combination_method 2, or old free cells stay.": {
            "local_costmap": {"local_costmap": {"ros__parameters": local}},
            "global_costmap": {
                "global_costmap": {"ros__parameters": {LAYER: obstacle_layer(settings, node)}}
            },
        },
        f"Add {SOURCE} to the monitor's observation_sources, and {ZONE} to its polygons.": {
            "collision_monitor": {"ros__parameters": monitor}
        },
    }
    if settings.max_speed:
        note = (
            f"Run the node with max_speed {settings.max_speed:g} too. This replaces a speed filter's limit.\n"
            "# With DWB, max_speed must be just under max_speed_xy, or the robot never regains its speed."
        )
        parts[note] = {"controller_server": {"ros__parameters": {"speed_limit_topic": f"{node}/speed_limit"}}}
    text = "\n".join(f"# {note}\n{yaml.safe_dump(part, sort_keys=False)}" for note, part in parts.items())
    if settings.max_speed:
        return text
    return (
        f"{text}\n# The speed limit is not connected. Nav2 takes a limit for the robot's top speed, "
        "even a higher\n"
        "# one, so give the real top speed with --set max_speed=METRES_A_SECOND. The stop zone is "
        "for 1 m/s.\n"
    )
