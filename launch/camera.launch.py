"""Segment a live camera: ros2 launch dbnn_ros camera.launch.py image:=/camera/image_raw"""

from launch import LaunchContext, LaunchDescription
from launch_ros.actions import Node

from dbnn_ros.ros.launching import dbnn_node, describe


def _actions(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    image = given["image"]
    beside = "/".join([*image.removesuffix("/compressed").split("/")[:-1], "camera_info"])
    remappings = [("image", image), ("camera_info", given["camera_info"] or beside)]
    switches = {name: given[name] for name in ("use_sim_time", "autostart") if given[name]}
    for name, value in switches.items():
        if value.lower() not in ("true", "false"):
            raise ValueError(f"{name} must be true or false, not '{value}'")
    parameters = {name: value.lower() == "true" for name, value in switches.items()}
    return [dbnn_node(context, remappings, parameters, namespace=given["namespace"] or None)]


def generate_launch_description() -> LaunchDescription:
    arguments = {
        "image": ("/camera/image_raw", "The camera's Image or CompressedImage topic."),
        "camera_info": ("", "Its CameraInfo topic; by default, the one beside the image."),
        "namespace": ("", "The node's namespace."),
        "use_sim_time": ("", "true to follow /clock."),
        "autostart": ("", "false to leave the transitions to a lifecycle manager."),
    }
    return describe(arguments, _actions)
