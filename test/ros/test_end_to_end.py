"""The demo, the example and the launch files, with the shipped bundle where it matters."""

import json
import os
import shutil
import subprocess
import sys

import pytest

pytest.importorskip("rclpy")

from PIL import Image
from rig import rig
from std_msgs.msg import Float32
from support import QUICK, ROOT, TINY, bag_messages, write_mcap

from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.images.street.scene import Street


def command(*arguments):
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=180)
    assert "Traceback" not in done.stdout + done.stderr
    return done


def dbnn_process(*arguments):
    return command(sys.executable, "-m", "dbnn_ros", *arguments)


def test_the_demo_leaves_a_video_a_picture_and_a_summary(tmp_path):
    done = dbnn_process("demo", "rendered@54:60", "--out", tmp_path, *QUICK)
    assert "6 frames of rendered@54:60 went through dbnn_node" in done.stdout, done.stderr
    assert len(list(open_source(str(tmp_path / "demo.mp4")))) == 6
    assert Image.open(tmp_path / "demo.png").width == 3 * 480, "the third column is the view from above"
    failed = dbnn_process("demo", "--bundle", tmp_path, "--out", tmp_path)
    assert failed.returncode == 1 and "is not a bundle" in failed.stderr


def test_bench_times_the_real_node(tmp_path):
    dbnn_process(
        "bench", "--only", "node", "--frames", "2", "--sizes", "160x120", "--out", tmp_path / "b.json", *QUICK
    )
    row = json.loads((tmp_path / "b.json").read_text())["node"]["sizes"]["160x120"]
    assert row["messages_ms"] > 0 and row["step_ms"] > 0 and 0 < row["median_ms"] <= row["p99_ms"]


def test_the_example_keeps_speed_on_a_clear_road_and_slows_for_trouble():
    pytest.importorskip("cv_bridge")
    street = Street()
    with rig(base={"device": "cpu", "half_precision": False}) as r:
        arguments = [
            sys.executable,
            ROOT / "examples/speed_limit.py",
            "--ros-args",
            "-r",
            f"__ns:={r.namespace}",
        ]
        example = subprocess.Popen(arguments)
        try:
            limits, camera = r.listen("speed_limit/top_speed", Float32), r.camera()
            r.wait(lambda: limits)
            assert limits[-1].data == 0, "no result yet"

            def show(pictures, done):
                """Again if need be: on a busy machine, the example may take a slow result for a stale one."""
                r.repeat(
                    lambda: [r.send(camera, r.frame(rgb)) for rgb in pictures], lambda: done(limits[-1].data)
                )

            clear = [street.render(index)[0] for index in range(4)]
            crossing = [street.render(index)[0] for index in range(44, 51)]  # The pedestrian is ahead.
            show(clear, lambda limit: limit == 4)
            show(crossing, lambda limit: limit < 2)
            show(clear, lambda limit: limit == 4)
            show([clear[0] * 0 + 12], lambda limit: limit == 0)
            show(clear, lambda limit: limit == 4)
            r.node.destroy_publisher(camera)
            r.wait(lambda: limits[-1].data == 0)
        finally:
            example.kill()
            example.wait()


WITHOUT_ROS2CLI = """
import sys, launch
given = [tuple(argument.split(":=")) for argument in sys.argv[2:]]
source = launch.launch_description_sources.PythonLaunchDescriptionSource(sys.argv[1])
include = launch.actions.IncludeLaunchDescription(source, launch_arguments=given)
service = launch.LaunchService()
service.include_launch_description(launch.LaunchDescription([include]))
sys.exit(service.run())
"""

ROBOT = """
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription, OpaqueFunction, Shutdown

def generate_launch_description():
    show = OpaqueFunction(function=lambda context: print("left behind:", list(context.launch_configurations)))
    return LaunchDescription([IncludeLaunchDescription({ours!r}), show, Shutdown()])
"""


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """The arguments that start a launch file, with this checkout laid out as an installation."""
    pytest.importorskip("launch_ros")
    prefix = tmp_path / "install"
    shutil.copytree(ROOT / "scripts", prefix / "lib/dbnn_ros")
    shutil.copytree(ROOT / "resource", prefix / "share/ament_index/resource_index/packages")
    (prefix / "bin").mkdir()
    for name, module in (("dbnn", "cli"), ("dbnn_node", "ros.main")):
        (prefix / "bin" / name).write_text(f"from dbnn_ros.{module} import main; raise SystemExit(main())")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(prefix), prepend=os.pathsep)
    monkeypatch.setenv("DBNN_PYTHON", sys.executable)
    start = ("ros2", "launch") if shutil.which("ros2") else (sys.executable, "-u", "-c", WITHOUT_ROS2CLI)
    return lambda name, *arguments: (*start, ROOT / f"launch/{name}.launch.py", f"bundle:={TINY}", *arguments)


def test_demo_launch(launch, tmp_path):
    command(*launch("demo", "source:=rendered@0:3", f"out:={tmp_path}"))
    assert (tmp_path / "summary.txt").read_text().startswith("3 frames")


def test_replay_launch(launch, tmp_path, drive):
    bag = write_mcap(tmp_path / "in.mcap", bag_messages(drive))
    assert "/image: ok" in command(*launch("replay", f"bag:={bag}")).stdout
    missing = command(*launch("replay", "bag:=/no/bag"))
    assert missing.returncode and "does not exist" in missing.stdout


def test_replay_launch_with_two_cameras_from_a_parameter_file(launch, tmp_path, drive):
    messages = [m for name in ("front", "rear") for m in bag_messages(drive, topic=f"/{name}_camera")]
    (tmp_path / "p.yaml").write_text("/**:\n  ros__parameters:\n    cameras: [front, rear]")
    given = (
        f"bag:={write_mcap(tmp_path / 'in.mcap', messages)}",
        f"params_file:={tmp_path}/p.yaml",
        "speed:=0",
    )
    done = command(*launch("replay", *given))
    assert "/front/image: ok" in done.stdout and "/rear/image: ok" in done.stdout
    assert done.returncode == 0 and "ERROR" not in done.stdout


def test_no_argument_leaks_into_a_file_that_is_included_later(launch, tmp_path):
    (tmp_path / "robot.launch.py").write_text(ROBOT.format(ours=str(ROOT / "launch/camera.launch.py")))
    *start, _, bundle = launch("camera")
    assert "left behind: ['bundle']" in command(*start, tmp_path / "robot.launch.py", bundle).stdout


def test_camera_launch(launch):
    arguments = launch(
        "camera", "image:=/cam/raw", "namespace:=robot", f"params_file:={ROOT}/config/accurate.yaml"
    )
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            played = dbnn_process(
                "play", "rendered@0:3", "--to", "/cam/raw", "--node", "/robot/dbnn", "--speed", "0"
            )
        finally:
            process.send_signal(2)
        log = process.communicate(timeout=30)[0]
    assert played.returncode == 0 and "/cam/raw: ok" in log and "finished cleanly" in log
