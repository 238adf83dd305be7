"""Replay a bag through the node: ros2 launch dbnn_ros replay.launch.py bag:=drive.mcap"""

from launch import Action, LaunchContext, LaunchDescription
from launch_ros.parameter_descriptions import ParameterValue

from dbnn_ros.ros.launching import describe, with_node


def _actions(context: LaunchContext) -> list[Action]:
    given = context.launch_configurations
    command = ["play", given["bag"], "--speed", given["speed"]]
    command += ["--topic", given["topic"]] if given["topic"] else []
    command += ["--loop"] if given["loop"].lower() == "true" else []
    command += ["--ranging-topic", given["ranging_topic"]] if given["ranging_topic"] else []
    cameras = [pair.strip() for pair in given["cameras"].split(",") if pair.strip()]
    command += [part for pair in cameras for part in ("--camera", pair)]
    names = [pair.partition("=")[0].strip() for pair in cameras]
    return with_node(
        context,
        command,
        parameters={"cameras": ParameterValue(",".join(names), value_type=str)} if names else {},
    )


def generate_launch_description() -> LaunchDescription:
    return describe("replay", _actions)
