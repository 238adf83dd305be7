"""The launch files' arguments. This imports nothing, so it can be read where ROS is not installed."""

from __future__ import annotations

PARAMETERS = {
    "bundle": "Folder of the model; by default, the one in the package.",
    "preset": "fast or accurate.",
    "method": "dbnn, dbnn-paper, du, ema, mu or dnn.",
    "device": "auto, cpu, cuda or cuda:N.",
    "base_frame": "The robot's frame; by default base_link.",
    "odom_frame": "The frame in which the costmap remembers; by default odom.",
    "max_range": "Metres that the costmap reaches; by default 20.",
    "camera_height": "Metres above the ground, for a robot whose TF does not have the camera.",
    "camera_pitch": "Degrees that such a camera looks down.",
}
"""Arguments of every launch file that set the parameter of the same name."""

_OWN: dict[str, dict[str, tuple[str | None, str]]] = {
    "camera": {
        "image": ("/camera/image_raw", "The camera's Image or CompressedImage topic."),
        "camera_info": ("", "Its CameraInfo topic; by default, the one beside the image."),
        "depth": ("", "A depth image that is registered to the camera, if there is one."),
        "points": ("", "A lidar's or depth camera's PointCloud2, if there is one."),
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
