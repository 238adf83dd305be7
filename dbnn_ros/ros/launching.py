"""What the launch files share. It loads neither torch nor rclpy, as ``ros2 launch`` may lack torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue
from launch_ros.substitutions import ExecutableInPackage

from dbnn_ros.ros.environment import large_image_profile
from dbnn_ros.ros.launch_arguments import PARAMETERS, arguments


def describe(launch_file: str, actions: Callable[[LaunchContext], list[Any]]) -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=meaning)
        for name, (default, meaning) in arguments(launch_file).items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=actions)])


def dbnn_node(
    context: LaunchContext,
    remappings: Sequence[tuple[str, str]] = (),
    parameters: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] | None = None,
    **options: Any,
) -> Node:
    """Launch arguments that were given come before the parameter file."""
    given = context.launch_configurations
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    if files and not files[0].is_file():  # Launch would only warn, and run with the defaults.
        raise FileNotFoundError(f"the params_file {files[0]} does not exist")
    chosen = {name: ParameterValue(given[name], value_type=str) for name in PARAMETERS if given[name]}
    chosen |= parameters or {}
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


def with_node(
    context: LaunchContext,
    command: Sequence[str],
    environment: Mapping[str, str] | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> list[Any]:
    """The node beside a ``dbnn`` command. When either ends, so does the launch."""
    return [
        dbnn_node(context, parameters=parameters, environment=environment, on_exit=Shutdown()),
        ExecuteProcess(
            cmd=[ExecutableInPackage("dbnn", "dbnn_ros"), *command],
            output="screen",
            additional_env=dict(environment or {}),
            on_exit=Shutdown(),
        ),
    ]
