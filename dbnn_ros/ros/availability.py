"""Says what to install where there is no ROS 2."""

from __future__ import annotations

import sys

from dbnn_ros.util.errors import DbnnError


def require_ros() -> None:
    try:
        import diagnostic_msgs.msg  # noqa: F401
        import rclpy.lifecycle  # noqa: F401
        import sensor_msgs.msg  # noqa: F401
        import std_srvs.srv  # noqa: F401
    except ImportError as error:
        cause = str(error).partition("\n")[0]
        raise DbnnError(
            f"this needs ROS 2, which {sys.executable} cannot import ({cause}). Source ROS 2 Humble or "
            "later, or on x86-64 Linux with Python 3.10 to 3.13: pip install 'ros-rclpy[fastrtps]' "
            "ros-sensor-msgs ros-diagnostic-msgs ros-std-srvs ros-nav-msgs"
        ) from error
