"""What a Nav2 parameter file says about the robot, as the node's settings."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml

from dbnn_ros.nav2.document import PLACEHOLDER, Nav2File, Section

_TOP_SPEEDS = {
    "RegulatedPurePursuitController": (("desired_linear_vel", "max_linear_vel"), 0.5),
    "MPPIController": (("vx_max",), 0.5),
    "DWBLocalPlanner": (("max_speed_xy", "max_vel_x"), None),
    "GracefulController": (("v_linear_max",), 0.5),
}
"""For each controller, the parameters that may hold its top speed, and Nav2's default."""
_DWB_HEADROOM = 0.999
"""DWB ignores a limit that is not under max_speed_xy, and so would keep the last lower one for ever."""
_DECELERATIONS = ("ax_min", "decel_lim_x", "max_linear_decel", "acc_lim_x")
"""The first of these that a controller has is how hard it brakes."""
DISTRIBUTIONS = ("humble", "iron", "jazzy", "kilted", "lyrical", "rolling")
_SIZE = ("robot_front", "robot_rear", "robot_width")


def is_before_jazzy(file: Nav2File, distribution: str | None) -> bool:
    """By the option. Else it is if ROS_DISTRO or anything in the file says so, since that promises less."""
    if distribution:
        return distribution in DISTRIBUTIONS[:2]
    return os.environ.get("ROS_DISTRO") in DISTRIBUTIONS[:2] or any(
        name.endswith((".max_points", "progress_checker_plugin"))
        or (name.endswith(".points") and isinstance(value, list))
        or (name.endswith(".plugin") and bool(re.fullmatch(r"nav2_\w+/\w+", str(value))))
        for name, value in file.parameters()
    )


def is_holonomic(file: Nav2File) -> bool:
    server, smoother = file.required("controller_server"), file.section("velocity_smoother")
    if smoother and len(smoother.get("max_velocity", ())) > 1:
        return smoother.number("max_velocity", index=1) > 0
    return any(
        "omni" in str(server.get(f"{name}.motion_model", "")).lower()
        or server.number(f"{name}.max_vel_y", 0) > 0
        for name in controllers(server)
    )


def unkept_limits(server: Section) -> list[str]:
    """What the controllers will not do with the node's speed limit."""
    found = []
    for name, kind in controllers(server).items():
        if kind == "GracefulController":
            found.append(f"{name} never drives slower than its v_linear_min, whatever the speed limit")
        elif kind not in _TOP_SPEEDS:
            found.append(f"{name} is a '{kind}', which is not known to obey a speed limit")
    return found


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
        names = [f"{name}.{key}" for key in keys]
        key = next((known for known in names if server.get(known, None) is not None), names[0])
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
        corners = np.array(
            yaml.load(text[:10_000] or "[]", yaml.BaseLoader) if isinstance(text, str) else text, float
        )
        if corners.size and (corners.shape[1:] != (2,) or len(corners) < 3 or not np.isfinite(corners).all()):
            raise ValueError
    except (ValueError, TypeError, RecursionError, yaml.YAMLError):
        raise costmap.error(
            "footprint",
            f"must be three or more points, as [[x, y], ...], not {text!r:.200}. "
            f"If a launch file fills it in, give {', '.join(_SIZE)} with --set",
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


def _frame(costmap: Section, key: str, default: str, setting: str, namespace: str) -> str:
    name = str(costmap.get(key, "") or default)
    if namespace:
        name = re.sub(r"<\w*namespace>", namespace, name)
    if found := PLACEHOLDER.search(name):
        raise costmap.error(
            key, f"has the placeholder {found[0]}; pass --namespace, or --set {setting}=FRAME"
        )
    return name


def robot_settings(file: Nav2File, given: Mapping[str, Any], namespace: str) -> dict[str, Any]:
    """What the user has ``given`` is not read from the file."""
    server, costmap = file.required("controller_server"), file.required("local_costmap")
    rates = [
        next(filter(None, (abs(server.number(f"{name}.{key}", 0.0)) for key in _DECELERATIONS)), 0.0)
        for name in controllers(server)
    ]
    if smoother := file.section("velocity_smoother"):
        rates.append(abs(smoother.number("max_decel", [2.5], index=0)))
    return {
        "base_frame": given.get("base_frame")
        or _frame(costmap, "robot_base_frame", "base_link", "base_frame", namespace),
        "odom_frame": given.get("odom_frame")
        or _frame(costmap, "global_frame", "odom", "odom_frame", namespace),
        **({} if given.keys() >= set(_SIZE) else body(costmap)),
        "max_speed": given.get("max_speed") or top_speed(server),
        "resolution": given.get("resolution") or costmap.number("resolution", 0.1),
    } | ({"deceleration": min(filter(None, rates))} if any(rates) else {})
