"""What a Nav2 parameter file says about the robot, as the node's settings."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from dbnn_ros.nav2.document import Nav2File, Section

_TOP_SPEEDS = {
    "RegulatedPurePursuitController": (("desired_linear_vel", "max_linear_vel"), 0.5),
    "MPPIController": (("vx_max",), 0.5),
    "DWBLocalPlanner": (("max_speed_xy", "max_vel_x"), None),
    "GracefulController": (("v_linear_max",), 0.5),
}
"""For each controller, the parameters that may hold its top speed, and Nav2's default."""
_DWB_HEADROOM = 0.999
"""DWB ignores a limit that is not under max_speed_xy, and so would keep the last lower one for ever."""
_DECELERATIONS = ("ax_min", "decel_lim_x")


def controllers(server: Section) -> dict[str, str]:
    """The prefix of each controller's parameters, and its kind. A rotation shim stands for what it wraps."""
    found = {}
    for name in server.names("controller_plugins", ["FollowPath"]):
        plugin = server.get(f"{name}.plugin", "DWBLocalPlanner" if name == "FollowPath" else "")
        if "RotationShim" in str(plugin):
            plugin = server.get(f"{name}.primary_controller")
            if isinstance(plugin, dict):
                name = f"{name}.primary_controller"
                plugin = server.get(f"{name}.plugin")
        found[name] = str(plugin).replace("/", ":").rpartition(":")[2]
    return found


def top_speed(server: Section) -> float:
    """The slowest controller's, since they all get one limit, and a higher one would speed that one up."""
    speeds = []
    for name, kind in controllers(server).items():
        if kind not in _TOP_SPEEDS:
            raise server.error(
                f"{name}.plugin", f"is '{kind}', whose top speed is not known; pass --set max_speed=X"
            )
        keys, default = _TOP_SPEEDS[kind]
        key = next(
            (f"{name}.{key}" for key in keys if server.get(f"{name}.{key}", None) is not None),
            f"{name}.{keys[0]}",
        )
        speeds.append(server.number(key, default) if default else server.number(key))
        if speeds[-1] <= 0:
            raise server.error(key, "must be above 0, or the speed limit cannot work")
        if key.endswith(".max_speed_xy"):
            speeds[-1] = round(speeds[-1] * _DWB_HEADROOM, 6)
    if not speeds:
        raise server.error("controller_plugins", "is empty")
    return min(speeds)


def body(costmap: Section) -> dict[str, float]:
    text = costmap.get("footprint", "[]")
    try:
        corners = np.array(json.loads(text or "[]") if isinstance(text, str) else text, float)
        if corners.size and (corners.shape[1:] != (2,) or len(corners) < 3 or not np.isfinite(corners).all()):
            raise ValueError
    except (ValueError, TypeError):
        raise costmap.error(
            "footprint", f"must be three or more points, as [[x, y], ...], not {text!r}"
        ) from None
    if not corners.size:
        if costmap.get("robot_radius", None) is None:
            raise costmap.error("robot_radius", "is missing, and so is footprint")
        corners = costmap.number("robot_radius") * np.array([[1, 1], [-1, -1]])
    padding, (x, y) = costmap.number("footprint_padding", 0.0), corners.T
    sides = {
        "robot_front": x.max() + padding,
        "robot_rear": padding - x.min(),
        "robot_width": 2 * (abs(y).max() + padding),
    }
    return {name: round(float(metres), 3) for name, metres in sides.items()}


def robot_settings(file: Nav2File, max_speed: float = 0.0) -> dict[str, Any]:
    server, costmap = file.required("controller_server"), file.required("local_costmap")
    rates = [
        abs(server.number(f"{name}.{key}", 0.0)) for name in controllers(server) for key in _DECELERATIONS
    ]
    if smoother := file.section("velocity_smoother"):
        rates.append(abs(smoother.number("max_decel", [2.5], index=0)))
    return {
        "base_frame": str(costmap.get("robot_base_frame", "base_link")),
        "odom_frame": str(costmap.get("global_frame", "odom")),
        **body(costmap),
        "max_speed": max_speed or top_speed(server),
        "resolution": costmap.number("resolution", 0.1),
    } | ({"deceleration": min(filter(None, rates))} if any(rates) else {})
