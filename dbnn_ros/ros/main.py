"""The ``dbnn_node`` executable."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from dbnn_ros.ros.availability import require_ros
from dbnn_ros.ros.environment import large_image_profile
from dbnn_ros.util.errors import DbnnError
from dbnn_ros.util.memory import keep_freed_memory
from dbnn_ros.util.threads import shorten_spinning


class _Stop(BaseException):
    """Ends start-up from a signal handler, past every ``except Exception`` on the way."""


class _RosLog(logging.Handler):
    """Sends the library's notices to the node's logger."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(record.getMessage())


def _on_signals(action: Callable[[], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: action())


def _abandon_start(stop: threading.Event) -> None:
    _on_signals(lambda: None)
    stop.set()  # Compiled code may turn the exception into one of its own.
    raise _Stop


def main() -> int:
    # An exception thrown into an import can come out as any error, and nothing needs undoing yet.
    _on_signals(lambda: os._exit(0))
    try:
        require_ros()
        code = _run()
    except DbnnError as error:
        print(f"dbnn_node: error: {error}", file=sys.stderr)
        return 1
    if any(thread.name == "dbnn-inference" for thread in threading.enumerate()):
        os._exit(code)  # Python cannot shut down cleanly under a pass that hangs.
    return code


def _run() -> int:
    keep_freed_memory()
    shorten_spinning()
    os.environ.update(large_image_profile(os.environ))
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from dbnn_ros.ros.node import DbnnNode

    # rclpy's own handlers race with spinning, so a flag ends the loop instead.
    stop = threading.Event()
    _on_signals(stop.set)
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        if "logging" in str(error):
            raise DbnnError(
                f"ROS cannot write its log; set ROS_LOG_DIR to a writable folder: {error}"
            ) from error
        raise DbnnError(f"cannot read the ROS arguments or the parameter file: {error}") from error
    node = None
    try:
        node = DbnnNode()
        library = logging.getLogger("dbnn_ros")
        library.addHandler(_RosLog(node.get_logger()))
        library.setLevel(logging.INFO)
        if node.parameters.node.autostart and not stop.is_set():
            _on_signals(lambda: _abandon_start(stop))
            node.trigger_configure()
            _on_signals(stop.set)
            if node.failure:
                return 0 if stop.is_set() else 1
            node.trigger_activate()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        while not stop.is_set():
            executor.spin_once(timeout_sec=0.1)
    except _Stop:
        pass
    finally:
        if node:
            node.on_deactivate(None)
            node.destroy_node()
        rclpy.try_shutdown()
    return 0


if __name__ == "__main__":
    sys.exit(main())
