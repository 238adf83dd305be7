"""Connects a robot's own Nav2 parameters to the node, and gives the node the matching ones."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from dbnn_ros.costmap.corridor import stop_zone_depth, stopping_distance
from dbnn_ros.nav2 import stock
from dbnn_ros.nav2.document import Nav2File, Section
from dbnn_ros.nav2.robot import robot_settings, top_speed
from dbnn_ros.nav2.semantic_layer import Quoted, QuotingDumper
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import SettingError

_LEAST_RANGE, _MOST_CELLS = 8.0, 400
_ESCAPE_SHARE, _FASTEST_ESCAPE = 0.45, 0.3
"""MPPI and DWB scale turning by the limit, so this share of the top speed leaves a useful rate of turn."""
_STANDSTILL = 0.0001


@dataclass(frozen=True)
class Merged:
    """The two files' text, and in words what was changed and what the user should know."""

    nav2: str
    dbnn: str
    changes: list[str]
    warnings: list[str]


def merge(path: Path, given: Mapping[str, Any], node: str | None = None) -> Merged:
    """``given`` holds the node's settings that the user chose, which come before those of the file."""
    file = Nav2File(path)
    server, monitor = file.required("controller_server"), file.section("collision_monitor")
    namespace = server.path.rpartition("/")[0].strip("/")
    node = node or ("/dbnn" if not namespace or "*" in namespace else f"/{namespace}/dbnn")
    changes: list[str] = []
    warnings: list[str] = []
    if monitor and any(
        monitor.get(f"{name}.max_points", None) is not None for name in monitor.names("polygons", [])
    ):
        monitor = None  # Humble's has neither a zone that depends on the velocity nor a timeout that stops.
    costmaps = [section for name in ("local_costmap", "global_costmap") if (section := file.section(name))]
    limited = not any(map(_has_speed_filter, costmaps))
    values = _node_settings(file, given, escapes=bool(monitor))
    settings = GeometrySettings(**{k: v for k, v in values.items() if k in GeometrySettings.rules()})
    max_age, stale_after = _timeouts(given)

    for costmap in costmaps:
        plugins = costmap.names("plugins")
        inflating = [
            n for n, name in enumerate(plugins) if "Inflation" in str(costmap.get(f"{name}.plugin", ""))
        ]
        costmap.enlist("plugins", stock.LAYER, inflating[0] if inflating else None)
        costmap.set(stock.LAYER, stock.obstacle_layer(settings, node, stale_after))
        changes.append(
            f"{costmap.path}: added the layer {stock.LAYER}, which reads {node}/obstacles and clearing"
        )
    if len(costmaps) < 2:
        warnings.append("the file has no global_costmap, so the planner will not know of the obstacles")
    if limited:
        before = server.get("speed_limit_topic", None)
        server.set("speed_limit_topic", f"{node}/speed_limit")
        was = f" (it was {before})" if before not in (None, f"{node}/speed_limit") else ""
        changes.append(
            f"{server.path}: speed_limit_topic is {node}/speed_limit{was}, at most {settings.max_speed:g} m/s"
        )
    else:
        warnings.append("a speed filter has the controller's one speed limit, so the node's is not connected")
    if monitor:
        speed = settings.escape_speed if limited else settings.max_speed
        monitor.enlist("observation_sources", stock.SOURCE)
        monitor.set(stock.SOURCE, stock.monitor_source(node, max_age, stale_after))
        monitor.enlist("polygons", stock.ZONE)
        monitor.set(stock.ZONE, stock.stop_zone(settings, speed))
        changes.append(
            f"{monitor.path}: added the source {stock.SOURCE}, and the zone {stock.ZONE}, which "
            "stops the robot "
            f"{stop_zone_depth(settings, speed):.2f} m before a mark"
        )
    else:
        warnings.append(
            "the file has no collision_monitor of Jazzy or later. Only the speed limit stops the "
            "robot, so MPPI "
            "and DWB cannot turn away from an obstacle, and a node that dies does not stop it at once"
        )
    changes.append("the node: " + ", ".join(f"{name} {value}" for name, value in values.items()))
    quoted = {name: _for_ros(value) for name, value in values.items()}
    dbnn = yaml.dump(
        {"/**": {"ros__parameters": quoted}}, Dumper=QuotingDumper, sort_keys=False, allow_unicode=True
    )
    return Merged(file.text(), dbnn, changes, warnings)


def _for_ros(value: Any) -> Any:
    if isinstance(value, tuple):
        return [Quoted(item) for item in value or ("",)]
    return Quoted(value) if isinstance(value, str) else value


def _timeouts(given: Mapping[str, Any]) -> tuple[float, float]:
    """A max_age of 0 is no limit to the node, and Nav2 still needs one to notice that the node has died."""
    return float(given.get("max_age") or stock.MAX_AGE), float(given.get("stale_after", stock.STALE_AFTER))


def _has_speed_filter(costmap: Section) -> bool:
    names = costmap.names("filters", []) + costmap.names("plugins")
    return any("SpeedFilter" in str(costmap.get(f"{name}.plugin", "")) for name in names)


def _node_settings(file: Nav2File, given: Mapping[str, Any], escapes: bool) -> dict[str, Any]:
    server = file.required("controller_server")
    values = robot_settings(file, given.get("max_speed", 0.0)) | {
        k: v for k, v in given.items() if k != "max_speed"
    }
    try:
        known = top_speed(server)
    except SettingError:
        known = math.inf
    if values["max_speed"] > known:
        raise SettingError(
            f"max_speed is over the controller's {known:g} m/s, and Nav2 would drive that fast"
        )
    motion = {k: v for k, v in values.items() if k in ("deceleration", "reaction_time", "max_speed")}
    robot = GeometrySettings(**motion)
    escape = round(min(_ESCAPE_SHARE * robot.max_speed, _FASTEST_ESCAPE), 3) if escapes else 0.0
    escape = given.get("escape_speed", escape)
    reach = (
        1.5 * stopping_distance(robot.max_speed, robot)
        + robot.max_speed * _timeouts(given)[0]
        + values["robot_front"]
    )
    derived = {
        "max_range": min(float(math.ceil(max(reach, _LEAST_RANGE))), 200.0),
        "escape_speed": escape,
        "crawl_speed": _STANDSTILL,
        "stop_margin": round(stop_zone_depth(robot, escape) + 0.2, 2),
        "max_age": stock.MAX_AGE,
    }
    values = values | derived | dict(given)
    if "resolution" not in given:
        values["resolution"] = max(values["resolution"], round(2 * values["max_range"] / _MOST_CELLS, 3))
    if server.get("use_sim_time", False) is True:
        values["use_sim_time"] = True
    checked = asdict(GeometrySettings(**{k: v for k, v in values.items() if k in GeometrySettings.rules()}))
    return {name: checked.get(name, value) for name, value in values.items()}
