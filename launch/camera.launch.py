"""Segment a live camera: ros2 launch dbnn_ros camera.launch.py image:=/camera/image_raw"""

from launch import LaunchContext, LaunchDescription
from launch_ros.actions import Node

from dbnn_ros.conventions import info_topic_beside
from dbnn_ros.ros.launching import dbnn_node, describe


def _actions(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    image = given["image"]
    remappings = [("image", image), ("camera_info", given["camera_info"] or info_topic_beside(image))]
    remappings += [(name, given[name]) for name in ("depth", "points") if given[name]]
    switches = {name: given[name] for name in ("use_sim_time", "autostart") if given[name]}
    for name, value in switches.items():
        if value.lower() not in ("true", "false"):
            raise ValueError(f"{name} must be true or false, not '{value}'")
    parameters = {name: value.lower() == "true" for name, value in switches.items()}
    return [dbnn_node(context, remappings, parameters, namespace=given["namespace"] or None)]


def generate_launch_description() -> LaunchDescription:
    return describe("camera", _actions)
