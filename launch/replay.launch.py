"""Replay a bag through the node: ros2 launch dbnn_ros replay.launch.py bag:=drive.mcap"""

from launch import Action, LaunchContext, LaunchDescription

from dbnn_ros.ros.launch_arguments import cameras
from dbnn_ros.ros.launching import UNHURRIED, describe, with_node


def _actions(context: LaunchContext) -> list[Action]:
    given = context.launch_configurations
    command = ["play", given["bag"], "--speed", given["speed"]]
    named = cameras(given, given["topic"])
    command += ["--topic", given["topic"]] if given["topic"] and not named else []
    command += ["--loop"] if given["loop"].lower() == "true" else []
    command += ["--ranging-topic", given["ranging_topic"]] if given["ranging_topic"] else []
    command += [f"--camera={name}={topic}" for name, topic in named.items()]
    return with_node(context, command, parameters={} if float(given["speed"]) else UNHURRIED, cameras=named)


def generate_launch_description() -> LaunchDescription:
    return describe("replay", _actions)
