"""The parts of Nav2's parameters that connect its costmaps, collision monitor and controller to the node."""

from __future__ import annotations

import math
from itertools import product
from typing import Any

import yaml

from dbnn_ros.costmap.corridor import stop_zone_depth, zone_speeds
from dbnn_ros.settings import NodeSettings
from dbnn_ros.settings.geometry import GeometrySettings

LAYER, SOURCE, ZONE = "dbnn_obstacles", "dbnn", "DbnnStop"
_DEAD_AFTER = 0.35
"""Seconds without the node's heartbeat, which comes ten times a second."""
MAX_AGE = 1.0
"""Seconds. The node reports an older frame as late, so Nav2 never times out while the status is ok."""
STALE_AFTER = NodeSettings().stale_after
_CAMERA_OFFSET = 5.0
"""Metres allowed for the way from the robot's frame to the camera, from which the range counts."""
_ANY = 10_000.0


def obstacle_layer(settings: GeometrySettings, node: str, stale_after: float = STALE_AFTER) -> dict[str, Any]:
    """Nav2 tests heights in the costmap's frame, where a hill moves them, so every height is taken."""
    heights = {"min_obstacle_height": -_ANY, "max_obstacle_height": _ANY}
    reach = 1.5 * settings.max_range + _CAMERA_OFFSET

    def source(topic: str, marks: bool) -> dict[str, Any]:
        return {
            "topic": f"{node}/{topic}",
            "data_type": "PointCloud2",
            "marking": marks,
            "clearing": not marks,
            **heights,
            "obstacle_max_range" if marks else "raytrace_max_range": reach,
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


def monitor_sources(node: str, max_age: float = MAX_AGE, stale_after: float = STALE_AFTER) -> dict[str, Any]:
    """The monitor counts from a cloud's stamp, so it allows for a frame's age and the wait for the next.

    The heartbeat has no points and no such delay, and so tells sooner that the node has died.
    """

    def source(topic: str, timeout: float) -> dict[str, Any]:
        cloud = {"type": "pointcloud", "topic": f"{node}/{topic}", "min_height": -5.0, "max_height": 5.0}
        return cloud | {"source_timeout": timeout, "enabled": True}

    return {
        SOURCE: source("obstacles", round(max_age + stale_after, 3)),
        "dbnn_heartbeat": source("heartbeat", _DEAD_AFTER),
    }


def stop_zone(settings: GeometrySettings, holonomic: bool = False) -> dict[str, Any]:
    """It stops motion towards a mark, and leaves the robot free to turn on the spot and to move away.

    The monitor takes the first polygon whose speeds and directions hold the command.
    """
    front, rear, half = settings.robot_front, -settings.robot_rear, settings.robot_width / 2
    middle, speeds = (front + rear) / 2, zone_speeds(settings)

    def zone(
        xs: tuple[float, float], ys: tuple[float, float], slowest: float, fastest: float
    ) -> dict[str, Any]:
        corners = [[round(xs[i], 3), round(ys[j], 3)] for i, j in ((1, 1), (1, 0), (0, 0), (0, 1))]
        limits = {"linear_min": slowest, "linear_max": fastest, "theta_min": -_ANY, "theta_max": _ANY}
        return {"points": str(corners), **limits}

    def swept(low: float, high: float, way: float, depth: float) -> tuple[float, float]:
        """Along one axis: the robot's width, or its leading quarter and what lies before that."""
        if abs(way) < 0.1:
            return low, high
        return ((low + 3 * high) / 4, high + depth) if way > 0 else (low - depth, (3 * low + high) / 4)

    zones, ways = {}, range(-3, 5) if holonomic else (0, 4)
    for eighths, speed in product(ways, speeds):
        angle, depth = eighths * math.pi / 4, stop_zone_depth(settings, speed)
        xs, ys = swept(rear, front, math.cos(angle), depth), swept(-half, half, math.sin(angle), depth)
        if eighths % 2:  # Both leading sides sweep.
            xs, ys = (min(xs[0], rear), max(xs[1], front)), (min(ys[0], -half), max(ys[1], half))
        fastest = _ANY if speed == speeds[-1] else speed
        part = zone(xs, ys, *((0.001, fastest) if holonomic or not eighths else (-fastest, -0.001)))
        if holonomic:
            start, end = (round(math.remainder(angle + side * math.pi / 8, math.tau), 4) for side in (-1, 1))
            part |= {"direction_start_angle": start, "direction_end_angle": end}
        zones[f"at_{45 * eighths % 360}_degrees_to_{round(100 * speed)}_cm_a_second"] = part
    zones["turning"] = zone((middle - 0.01, middle + 0.01), (-0.01, 0.01), -_ANY, _ANY)
    return {
        "type": "velocity_polygon",
        "action_type": "stop",
        "min_points": 1,
        "sources_names": [SOURCE],
        "holonomic": holonomic,
        "visualize": False,
        "enabled": True,
        "velocity_polygons": list(zones),
        **zones,
    }


def stock_nav2(settings: GeometrySettings) -> str:
    """YAML to merge into Nav2's parameters by hand."""
    grid = {
        "plugin": "nav2_costmap_2d::StaticLayer",
        "map_topic": "/dbnn/costmap",
        "map_subscribe_transient_local": True,
    }
    costmaps = {
        name: {name: {"ros__parameters": {LAYER: obstacle_layer(settings, "/dbnn"), **more}}}
        for name, more in (("local_costmap", {"dbnn_grid": grid}), ("global_costmap", {}))
    }
    monitor = {"ros__parameters": {**monitor_sources("/dbnn"), ZONE: stop_zone(settings)}}
    text = f"""\
# 'dbnn nav2' merges all this into your file, and fits it to your robot. By hand, add {LAYER} to
# the plugins of both costmaps, before the inflation layer. For graded costs, also make dbnn_grid
# the first plugin of a rolling costmap, and set trinary_costmap to false there. If that costmap
# tracks unknown space, give its {LAYER} combination_method 2, or old free cells stay.
{yaml.safe_dump(costmaps, sort_keys=False)}
# Add both sources to the monitor's observation_sources, and {ZONE} to its polygons.
{yaml.safe_dump({"collision_monitor": monitor}, sort_keys=False)}"""
    if not settings.max_speed:
        return f"""{text}
# The speed limit is not connected. Nav2 takes a limit for the robot's top speed, even a higher
# one, so give the real top speed with --set max_speed=METRES_A_SECOND.
"""
    return f"""{text}
# Run the node with max_speed {settings.max_speed:g}. A speed filter's topic is its speed_limit_input.
# With DWB, max_speed must be just under max_speed_xy, or the robot never regains its speed.
controller_server:
  ros__parameters:
    speed_limit_topic: /dbnn/speed_limit
"""
