"""Replay a bag through the node: ros2 launch dbnn_ros replay.launch.py bag:=drive.mcap"""

from launch import Action, LaunchContext, LaunchDescription

from dbnn_ros.ros.launching import describe, with_node


def _actions(context: LaunchContext) -> list[Action]:
    given = context.launch_configurations
    command = ["play", given["bag"], "--speed", given["speed"]]
    command += ["--topic", given["topic"]] if given["topic"] else []
    command += ["--loop"] if given["loop"].lower() == "true" else []
    return with_node(context, command)


def generate_launch_description() -> LaunchDescription:
    return describe("replay", _actions)
