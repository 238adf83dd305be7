"""Changes a running node's bundle, and saves what it has learnt. Both take seconds, on threads of their
own.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from dbnn_ros.linear_head.online import OnlineHead
from dbnn_ros.util.errors import DbnnError


def in_thread(work: Callable[[], Any]) -> Future:
    """Its result is what ``work`` returns, or the words of its error as a DbnnError."""
    future = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # Out of memory, a full disk, or anything in the user's model.
            future.set_result(error if isinstance(error, DbnnError) else DbnnError(repr(error)))

    threading.Thread(target=run, name="dbnn-inference", daemon=True).start()
    return future


def offer_save(node: Node, head: Callable[[], OnlineHead | None], folder: Callable[[], str]) -> None:
    """The service ``~/save``, whose answer has the new bundle's path. Frames go on meanwhile."""

    async def save(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        place = Path(folder() or Path(os.environ.get("ROS_HOME", "~/.ros"), "dbnn")).expanduser().absolute()
        name = time.strftime("learnt_%Y%m%d_%H%M%S")
        out = next(path for n in range(1, 10**6) if not (path := place / f"{name}_{n}").exists())
        online = head()
        result = await in_thread(lambda: online.save(out)) if online else DbnnError("learn_online is off")
        response.success = not isinstance(result, DbnnError)
        response.message = str(out if response.success else result)
        return response

    node.create_service(Trigger, "~/save", save, callback_group=MutuallyExclusiveCallbackGroup())
