"""The launch files' arguments. They can be read where ROS is not installed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from dbnn_ros.ros.parameter_files import node_parameters

PARAMETERS = {
    "bundle": "The model: a bundle's folder, or default, large or indoor.",
    "preset": "fast or accurate.",
    "method": "dbnn, dbnn-paper, du, ema, mu or dnn.",
    "device": "auto, cpu, cuda or cuda:N.",
    "threads": "CPU threads for inference; by default, one for each core.",
    "learn_online": "true to learn from depth or lidar while driving.",
    "safe_classes": "Classes that are no hazard, as road,pavement; by default, the bundle's.",
    "max_rate": "The most frames a second for each camera.",
    "self_mask": "A picture that is white on the robot's own body.",
    "rotation": "Degrees clockwise that turn the picture upright.",
    "base_frame": "The robot's frame; by default base_link.",
    "odom_frame": "The frame in which the costmap remembers; by default odom.",
    "max_range": "Metres that the costmap reaches; by default 20.",
    "camera_height": "Metres above the ground, for a robot whose TF does not have the camera.",
    "camera_pitch": "Degrees that such a camera looks down.",
}
"""Arguments of every launch file that set the parameter of the same name."""

_OWN: dict[str, dict[str, tuple[str | None, str]]] = {
    "camera": {
        "image": ("/camera/image_raw", "The camera's Image or CompressedImage topic; for several, /a,/b."),
        "camera_info": ("", "Its CameraInfo topic; by default, the one beside the image."),
        "depth": ("", "A depth image, if there is one: registered, or with its own CameraInfo beside it."),
        "points": ("", "A lidar's or depth camera's PointCloud2, if there is one."),
        "scan": ("", "A planar lidar's LaserScan; by default scan, in the node's namespace."),
        "odom": ("", "An Odometry topic, for a robot whose TF has no odometry; by default odom."),
        "cameras": (
            "",
            "Several, as front=/cam0/image,rear=/cam1/image. Each takes its own inputs and mounting, "
            "as front.depth:=/cam0/depth or rear.rotation:=180.",
        ),
        "namespace": ("", "The node's namespace."),
        "use_sim_time": ("", "true to follow /clock."),
        "autostart": ("", "false to leave the transitions to a lifecycle manager."),
    },
    "demo": {
        "source": ("rendered", "A bag, a video or a folder; by default, the built-in drive."),
        "topic": ("", "The camera's topic, if a bag has several."),
        "out": ("dbnn_demo", "The folder for the video and the picture."),
    },
    "replay": {
        "bag": (None, "A bag, or any other source: a video or a folder of images."),
        "topic": ("", "The camera's topic, if the bag has several."),
        "cameras": ("", "Several cameras of a bag, as front=/cam0/image,rear=/cam1/image."),
        "ranging_topic": (
            "",
            "The bag's depth or point cloud, or none; by default, the only one that it has.",
        ),
        "speed": ("1", "A multiple of real time; 0 waits for each result and drops nothing."),
        "loop": ("false", "true to start again at the end."),
    },
}


def arguments(launch_file: str) -> dict[str, tuple[str | None, str]]:
    """Each one's default (None if it must be given) and meaning."""
    shared = {name: ("", meaning) for name, meaning in PARAMETERS.items()}
    shared["params_file"] = ("", "A YAML file of parameters, such as a copy of config/dbnn.yaml.")
    return _OWN[launch_file] | shared


def cameras(given: Mapping[str, str], topics: str) -> dict[str, str]:
    """Each named camera's topic, or nothing where it has none. With one unnamed camera, there are no entries.

    The names come from ``cameras``, or else from the parameter file. ``topics`` is a list in the same order.
    """
    pairs = [entry.partition("=") for entry in _split(given.get("cameras", ""))]
    found = {name.strip(): topic.strip() for name, _, topic in pairs} or dict.fromkeys(_in_file(given), "")
    if len(_split(topics)) > max(len(found), 1):
        raise ValueError(f"{topics} names more topics than there are cameras; name those with cameras:=a,b")
    in_order = dict(zip(found, _split(topics), strict=False))
    return {
        name: given.get(f"{name}.image") or topic or in_order.get(name, "") for name, topic in found.items()
    }


def _split(text: str) -> list[str]:
    return [part.strip(" '\"") for part in text.strip("[] ").split(",") if part.strip(" '\"")]


def _in_file(given: Mapping[str, str]) -> list[str]:
    if not given["params_file"]:
        return []
    path = Path(given["params_file"]).expanduser()
    node = f"/{given.get('namespace', '').strip('/')}/dbnn".replace("//", "/")
    names = node_parameters(path, node).get("cameras", [])
    return _split(names if isinstance(names, str) else ",".join(names))
