"""Segment a live camera: ros2 launch dbnn_ros camera.launch.py image:=/camera/image_raw"""

from collections.abc import Mapping

from launch import LaunchContext, LaunchDescription
from launch_ros.actions import Node

from dbnn_ros.ros.launch_arguments import arguments, cameras
from dbnn_ros.ros.launching import INPUTS, dbnn_node, describe
from dbnn_ros.util.conventions import info_topic_beside


def _remappings(prefix: str, topics: Mapping[str, str]) -> list[tuple[str, str]]:
    found = {key: topics[key] for key in INPUTS if topics[key]}
    if "image" in found:
        found.setdefault("camera_info", info_topic_beside(found["image"]))
    return [(prefix + key, topic) for key, topic in found.items()]


def _actions(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    named = cameras(given, "" if given["image"] == arguments("camera")["image"][0] else given["image"])
    if named:
        remappings = [("odom", given["odom"])] if given["odom"] else []
        for name, image in named.items():
            own = {key: given.get(f"{name}.{key}", "") for key in INPUTS}
            shared = {
                key: own[key] or given[key] for key in ("points", "scan")
            }  # A lidar serves every camera.
            remappings += _remappings(f"{name}/", own | shared | {"image": image})
    else:
        remappings = _remappings("", given)
    switches = {name: given[name] for name in ("use_sim_time", "autostart") if given[name]}
    for name, value in switches.items():
        if value.lower() not in ("true", "false"):
            raise ValueError(f"{name} must be true or false, not '{value}'")
    parameters = {name: value.lower() == "true" for name, value in switches.items()}
    return [dbnn_node(context, remappings, parameters, cameras=named, namespace=given["namespace"] or None)]


def generate_launch_description() -> LaunchDescription:
    return describe("camera", _actions)
