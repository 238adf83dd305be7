"""What users type into parameter files, launch arguments and the environment. None of it needs rclpy."""

import pytest
import yaml

from dbnn_ros import Segmenter
from dbnn_ros.outputs.status import WARN, Status
from dbnn_ros.ros.environment import large_image_profile, transport_advice
from dbnn_ros.ros.launch_arguments import cameras
from dbnn_ros.ros.parameter_files import ignored_files


@pytest.mark.parametrize(
    "key, name, ignored",
    [
        ("dbnn_node", "burst", True),
        ("dbnn", "burst", True),
        ("segmentation", "burst", True),
        ("/**", "burst", False),
        ("/*/dbnn", "burst", False),
        ("robot:\n dbnn", "burst", False),
        ("amcl", "alpha1", False),
    ],
)
def test_a_parameter_file_for_another_name_is_reported(tmp_path, key, name, ignored):
    (tmp_path / "p.yaml").write_text(f"{key}:\n  ros__parameters:\n    {name}: 2")
    found = list(ignored_files(["--params-file", str(tmp_path / "p.yaml")], "/robot/dbnn", ["burst"]))
    assert [f"'{key}'" in warning for warning in found] == [True] * ignored


def test_cameras_come_from_the_arguments_or_from_the_parameter_file(tmp_path):
    (tmp_path / "p.yaml").write_text("/**:\n  ros__parameters:\n    cameras: [front, rear]")
    given = {"params_file": str(tmp_path / "p.yaml")}
    assert (
        cameras(given, "/a, /b")
        == cameras(given | {"rear.image": "/b"}, "/a")
        == {"front": "/a", "rear": "/b"}
    )
    assert cameras(given | {"cameras": "[left=/a, right]"}, "") == {"left": "/a", "right": ""}
    with pytest.raises(ValueError, match="more topics than there are cameras"):
        cameras({"params_file": ""}, "/a,/b")


@pytest.mark.parametrize(
    "theirs", [{"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4"}, {"RMW_IMPLEMENTATION": "rmw_zenoh_cpp"}]
)
def test_another_transport_or_middleware_is_respected(theirs):
    assert large_image_profile({}) and not large_image_profile(theirs)
    assert "FASTDDS" not in transport_advice("rmw_zenoh_cpp")


def test_class_names_stay_text(bundle, dbnn, frames):
    manifest = bundle / "manifest.json"
    text = manifest.read_text()
    for old, name in {"road": "road, route", "sky": "y", "car": "08", "tree": "inf"}.items():
        text = text.replace(f'"{old}"', f'"{name}"')
    manifest.write_text(text)
    layer = dbnn("info", bundle, "--nav2", "--safe-classes", "road, route,y")
    assert all(f'"{name}"' in layer for name in ("y", "road, route", "08", "inf"))
    assert yaml.safe_load(layer)["semantic_segmentation_layer"]["camera"]["safe"]["classes"] == [
        "y",
        "road, route",
    ]
    status = Status.of(Segmenter.load(bundle, method="dnn", backend="torch").step(frames[0]))
    assert status.level == WARN and "no class is safe" in status.detail
