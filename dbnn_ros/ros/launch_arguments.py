"""The launch files' arguments. This imports nothing, so it can be read where ROS is not installed."""

from __future__ import annotations

PARAMETERS = {
    "bundle": "Folder of the model; by default, the one in the package.",
    "preset": "fast or accurate.",
    "method": "dbnn, dbnn-paper, du, ema, mu or dnn.",
    "device": "auto, cpu, cuda or cuda:N.",
}
"""Arguments of every launch file that set the parameter of the same name."""

_OWN: dict[str, dict[str, tuple[str | None, str]]] = {
    "camera": {
        "image": ("/camera/image_raw", "The camera's Image or CompressedImage topic."),
        "camera_info": ("", "Its CameraInfo topic; by default, the one beside the image."),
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
        "speed": ("1", "A multiple of real time; 0 waits for each result and drops nothing."),
        "loop": ("false", "true to start again at the end."),
    },
}


def arguments(launch_file: str) -> dict[str, tuple[str | None, str]]:
    """Each one's default (None if it must be given) and meaning."""
    shared = {name: ("", meaning) for name, meaning in PARAMETERS.items()}
    shared["params_file"] = ("", "A YAML file of parameters, such as a copy of config/dbnn.yaml.")
    return _OWN[launch_file] | shared
