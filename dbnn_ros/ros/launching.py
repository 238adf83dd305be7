"""What the launch files share. It loads neither torch nor rclpy, as ``ros2 launch`` may lack torch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, GroupAction, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import ExecutableInPackage

from dbnn_ros.ros.environment import large_image_profile
from dbnn_ros.ros.launch_arguments import PARAMETERS, arguments

INPUTS = ("image", "camera_info", "depth", "points", "scan", "odom")
UNHURRIED = {"stale_after": 3600.0}
"""For a player that waits for each result. Its pauses are no fault of a camera."""


def describe(launch_file: str, actions: Callable[[LaunchContext], list[Any]]) -> LaunchDescription:
    """The arguments are declared in a scope of their own, so that none reaches a file that is included
    later."""
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=meaning)
        for name, (default, meaning) in arguments(launch_file).items()
    ]
    return LaunchDescription([GroupAction([*declared, OpaqueFunction(function=actions)], scoped=True)])


def dbnn_node(
    context: LaunchContext,
    remappings: Sequence[tuple[str, str]] = (),
    parameters: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] | None = None,
    cameras: Collection[str] = (),
    **options: Any,
) -> Node:
    """Launch arguments that were given come before the parameter file."""
    given = context.launch_configurations
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    if files and not files[0].is_file():  # Launch would only warn, and run with the defaults.
        raise FileNotFoundError(f"the params_file {files[0]} does not exist")
    texts = {name: given[name] for name in PARAMETERS if given[name]}
    # A file that includes this one may have a camera driver's argument of the same name.
    if texts.get("device", "").startswith("/dev/"):
        del texts["device"]
    for name, value in given.items():
        camera, _, setting = name.partition(".")
        if camera in cameras and setting not in ("", *INPUTS):
            texts[name] = value
    if cameras:
        texts["cameras"] = ",".join(cameras)
    chosen = {name: ParameterValue(text, value_type=str) for name, text in texts.items()}
    chosen.update(parameters or {})
    return Node(
        package="dbnn_ros",
        executable="dbnn_node",
        name="dbnn",
        output="screen",
        parameters=[*files, *([chosen] if chosen else [])],
        remappings=list(remappings),
        additional_env=dict(environment or large_image_profile(context.environment)),
        **options,
    )


def _end(event: Any, context: LaunchContext) -> list[Any]:
    if event.returncode and not context.is_shutdown:  # Only an exception makes ros2 launch fail.
        raise RuntimeError(f"{event.process_name} failed with status {event.returncode}; it says why above")
    return [] if context.is_shutdown else [Shutdown()]


def with_node(
    context: LaunchContext,
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    parameters: Mapping[str, Any] | None = None,
    cameras: Collection[str] = (),
) -> list[Any]:
    """The node beside a ``dbnn`` command. When either ends, so does the launch, and it fails if that did."""
    return [
        dbnn_node(context, parameters=parameters, environment=environment, cameras=cameras, on_exit=_end),
        ExecuteProcess(
            cmd=[ExecutableInPackage("dbnn", "dbnn_ros"), *command],
            output="screen",
            additional_env=dict(environment or {}),
            on_exit=_end,
        ),
    ]
