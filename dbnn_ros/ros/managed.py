"""What Nav2's lifecycle manager expects of a node."""

from __future__ import annotations

import uuid
from typing import Any

from rclpy.lifecycle import LifecycleNode

from dbnn_ros.ros.messages import ROS, is_installed, message_class

HEARTBEAT = 0.1
"""Seconds, as Nav2's own nodes have it."""
_STATUS = "bond/msg/Status"
_TIMEOUT = 4.0


class Bond:
    """Our half of a bond: a heartbeat under the node's name, for as long as the node is active.

    The manager brings everything down when it stops. Nothing here depends on the manager's own heartbeat.
    """

    def __init__(self, node: LifecycleNode) -> None:
        self._node, self._instance = node, ""
        self._publisher = (
            node.create_publisher(message_class(_STATUS), "bond", 5) if is_installed(_STATUS) else None
        )

    def form(self) -> None:
        self._instance = str(uuid.uuid4())
        self.beat()

    def beat(self, active: bool = True) -> None:
        if self._instance and self._publisher:
            identity = {"id": self._node.get_name(), "instance_id": self._instance, "active": active}
            times = {"heartbeat_timeout": _TIMEOUT, "heartbeat_period": HEARTBEAT}
            self._publisher.publish(ROS.make(_STATUS, header=ROS.now(self._node), **identity, **times))

    def dissolve(self) -> None:
        self.beat(active=False)
        self._instance = ""


def guard_transitions(node: LifecycleNode) -> None:
    """A manager's first request is to configure, even of a node that has started itself.

    That is answered by going back to inactive, which is what the manager then checks for. Any other request
    that the state does not allow is refused here, since rclpy before Kilted raises it out of the executor.
    """
    # rclpy has no public way to see a request, or the state, before it acts on them.
    service, machine = node._service_change_state, node._state_machine
    change_state = service.callback

    def guarded(request: Any, response: Any) -> Any:
        asked = request.transition
        allowed = [(number, label) for number, label, *_ in machine.available_transitions]
        if any(asked.label == label if asked.label else asked.id == number for number, label in allowed):
            return change_state(request, response)
        configure = asked.label == "configure" if asked.label else asked.id == asked.TRANSITION_CONFIGURE
        if configure and machine.current_state[1] == "active":
            node.trigger_deactivate()
        response.success = configure and machine.current_state[1] == "inactive"
        return response

    service.callback = guarded
