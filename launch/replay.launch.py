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
    arguments = {
        "bag": (None, "A bag, or any other source: a video or a folder of images."),
        "topic": ("", "The camera's topic, if the bag has several."),
        "speed": ("1", "A multiple of real time; 0 waits for each result and drops nothing."),
        "loop": ("false", "true to start again at the end."),
    }
    return describe(arguments, _actions)
