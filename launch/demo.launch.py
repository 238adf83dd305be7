"""The demo: ros2 launch dbnn_ros demo.launch.py"""

from launch import Action, LaunchContext, LaunchDescription

from dbnn_ros.images.street import RENDERED_CAMERA_HEIGHT
from dbnn_ros.ros.environment import private_network
from dbnn_ros.ros.launching import UNHURRIED, describe, with_node


def _actions(context: LaunchContext) -> list[Action]:
    given = context.launch_configurations
    command = ["demo", given["source"], "--attach", "--out", given["out"]]
    command += ["--topic", given["topic"]] if given["topic"] else []
    rendered = given["source"].partition("@")[0] == "rendered" and not given["camera_height"]
    parameters = {"cameras": [""], **UNHURRIED} | (
        {"camera_height": RENDERED_CAMERA_HEIGHT} if rendered else {}
    )
    return with_node(context, command, private_network(), parameters)


def generate_launch_description() -> LaunchDescription:
    return describe("demo", _actions)
