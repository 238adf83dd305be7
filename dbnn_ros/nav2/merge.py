"""Connects a robot's own Nav2 parameters to the node, and gives the node the matching ones."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from dbnn_ros.costmap.corridor import CREEP_SPEED, stop_zone_depth, stopping_distance
from dbnn_ros.nav2 import stock
from dbnn_ros.nav2.document import PLACEHOLDER, Nav2File, Section
from dbnn_ros.nav2.robot import is_before_jazzy, is_holonomic, robot_settings, top_speed, unkept_limits
from dbnn_ros.nav2.semantic_layer import Quoted, as_yaml
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import SettingError

_LEAST_RANGE, _MOST_CELLS = 8.0, 400
_ESCAPE_SHARE, _FASTEST_ESCAPE = 0.45, 0.3
"""MPPI and DWB scale turning by the limit, so this share of the top speed leaves a useful rate of turn."""
_STANDSTILL = 0.0001
_USUAL_LAYERS = ["static_layer", "obstacle_layer", "inflation_layer"]
"""Nav2's own, for a costmap that lists none."""
_HEIGHTS = {
    "robot_height": "the robot passes under nothing lower than",
    "obstacle_height": "it drives over no step higher than",
}


@dataclass(frozen=True)
class Merged:
    """The two files' text, and in words what was changed and what the user should know."""

    nav2: str
    dbnn: str
    changes: list[str]
    warnings: list[str]


def merge(
    path: Path,
    given: Mapping[str, Any],
    node: str | None = None,
    namespace: str = "",
    distribution: str | None = None,
) -> Merged:
    """``given`` holds the node's settings that the user chose, which come before those of the file."""
    file = Nav2File(path)
    server, monitor = file.required("controller_server"), file.section("collision_monitor")
    in_file = server.path.rpartition("/")[0].strip("/")
    namespace = namespace.strip("/") or ("" if "*" in in_file or PLACEHOLDER.search(in_file) else in_file)
    node = node or f"/{namespace}/dbnn".replace("//", "/")
    if is_before_jazzy(file, distribution):
        monitor = None  # It has neither a zone that depends on the velocity nor a timeout that stops.
    costmaps = [section for name in ("local_costmap", "global_costmap") if (section := file.section(name))]
    values = _node_settings(file, given, namespace, escapes=bool(monitor))
    settings = GeometrySettings(**GeometrySettings.pick(values))
    max_age, stale_after = _timeouts(given)

    changes = []
    warnings = [f"{problem}, so only a collision monitor stops it" for problem in unkept_limits(server)]
    for costmap in costmaps:
        warnings += _add_layer(costmap, stock.obstacle_layer(settings, node, stale_after))
        changes.append(
            f"{costmap.path}: added the layer {stock.LAYER}, which reads {node}/obstacles and clearing"
        )
    if len(costmaps) < 2:
        warnings.append("the file has no global_costmap, so the planner will not know of the obstacles")
    values.setdefault("speed_limit_input", _other_limits(server, costmaps, node))
    server.set("speed_limit_topic", f"{node}/speed_limit")
    changes.append(
        f"{server.path}: speed_limit_topic is {node}/speed_limit, at most {settings.max_speed:g} m/s. The "
        f"node passes on any lower limit from {values['speed_limit_input']}"
    )
    if monitor:
        zone = stock.stop_zone(settings, is_holonomic(file))
        changes += _add_zone(monitor, zone, stock.monitor_sources(node, max_age, stale_after))
    else:
        warnings.append(
            "the file has no collision_monitor of Jazzy or later (see --distro). Only the speed limit stops "
            "the robot, so MPPI and DWB cannot turn away from an obstacle, and a node that dies does not "
            "stop it at once"
        )
    changes.append("the node: " + ", ".join(f"{name} {value}" for name, value in values.items()))
    changes += [
        f"assumed: {meaning} {getattr(settings, name):g} m; --set {name}=METRES changes that"
        for name, meaning in _HEIGHTS.items()
        if name not in given
    ]
    if server.get("use_sim_time", False) is True:
        changes.append(
            "use_sim_time is not copied, since launch files replace it; in a simulation, launch the node "
            "with it too"
        )
    dbnn = as_yaml({"/**": {"ros__parameters": {name: _for_ros(value) for name, value in values.items()}}})
    return Merged(file.text(), dbnn, changes, warnings)


def _for_ros(value: Any) -> Any:
    if isinstance(value, tuple):
        return [Quoted(item) for item in value or ("",)]
    return Quoted(value) if isinstance(value, str) else value


def _timeouts(given: Mapping[str, Any]) -> tuple[float, float]:
    """A max_age of 0 is no limit to the node, and Nav2 still needs one to notice that the node has died."""
    return float(given.get("max_age") or stock.MAX_AGE), float(given.get("stale_after", stock.STALE_AFTER))


def _add_layer(costmap: Section, layer: dict[str, Any]) -> list[str]:
    """Before the inflation. Returns any warnings."""
    plugins = costmap.names("plugins", _USUAL_LAYERS)
    kinds = [str(costmap.get(f"{name}.plugin", name if name in _USUAL_LAYERS else "")) for name in plugins]
    if costmap.get("plugins", None) is None:
        costmap.set("plugins", plugins)
    inflation = next((n for n, kind in enumerate(kinds) if "inflation" in kind.lower()), None)
    costmap.enlist("plugins", stock.LAYER, inflation)
    costmap.set(stock.LAYER, layer)
    return [
        f"{costmap.path} lists the layer '{name}', which has no plugin. If a launch file replaces that list, "
        f"add {stock.LAYER} there, or Nav2 will not know of the obstacles"
        for name, kind in zip(plugins, kinds, strict=True)
        if not kind
    ]


def _add_zone(monitor: Section, zone: dict[str, Any], sources: dict[str, Any]) -> list[str]:
    """Returns the changes. A zone that names no sources hears all, and a mark beside it would hold the
    robot.
    """
    theirs = [name for name in monitor.names("observation_sources", []) if name not in sources]
    changes = [
        f"{monitor.path}: added the sources {' and '.join(sources)}, and the zone {stock.ZONE}, which "
        "grows with the speed"
    ]
    for name in monitor.names("polygons", []):
        if theirs and name != stock.ZONE and monitor.get(f"{name}.sources_names", None) is None:
            monitor.set(f"{name}.sources_names", list(theirs))
            changes.append(f"{monitor.path}: the zone {name} keeps to its own sources, {', '.join(theirs)}")
    for name, source in sources.items():
        monitor.enlist("observation_sources", name)
        monitor.set(name, source)
    monitor.enlist("polygons", stock.ZONE)
    monitor.set(stock.ZONE, zone)
    return changes


def _other_limits(server: Section, costmaps: list[Section], node: str) -> str:
    """The topic on which a speed filter, or anything else, has given the controller its limit so far."""
    topics = [server.get("speed_limit_topic", "speed_limit")] + [
        costmap.get(f"{name}.speed_limit_topic", "speed_limit")
        for costmap in costmaps
        for name in costmap.names("filters", []) + costmap.names("plugins")
        if "SpeedFilter" in str(costmap.get(f"{name}.plugin", ""))
    ]
    topic = "speed_limit" if topics[-1] == f"{node}/speed_limit" else str(topics[-1])  # It was merged before.
    return PLACEHOLDER.sub("", topic).lstrip("/") if PLACEHOLDER.search(topic) else topic


def _node_settings(file: Nav2File, given: Mapping[str, Any], namespace: str, escapes: bool) -> dict[str, Any]:
    server = file.required("controller_server")
    values = robot_settings(file, given, namespace) | {k: v for k, v in given.items() if k != "max_speed"}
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
    while_waiting = robot.max_speed * _timeouts(given)[0]
    reach = 1.5 * stopping_distance(robot.max_speed, robot) + while_waiting + values["robot_front"]
    derived = {
        "max_range": min(float(math.ceil(max(reach, _LEAST_RANGE))), 200.0),
        "escape_speed": escape,
        "crawl_speed": _STANDSTILL,
        "stop_margin": round(stop_zone_depth(robot, max(escape, 1.5 * CREEP_SPEED)) + 0.2, 2),
        "max_age": stock.MAX_AGE,
    }
    values = values | derived | dict(given)
    if "resolution" not in given:
        values["resolution"] = max(values["resolution"], round(2 * values["max_range"] / _MOST_CELLS, 3))
    checked = asdict(GeometrySettings(**GeometrySettings.pick(values)))
    return {name: checked.get(name, value) for name, value in values.items()}
