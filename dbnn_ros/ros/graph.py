"""What the ROS graph says of a running node's connections."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rclpy.node import Node

from dbnn_ros.util.conventions import RANGING, measures_range


def subscribers(node: Node, topic: str) -> set[str]:
    """Their nodes' full names."""
    found = node.get_subscriptions_info_by_topic(topic)
    return {f"{each.node_namespace.rstrip('/')}/{each.node_name}" for each in found}


def range_topics(node: Node, name: str) -> Iterator[tuple[str, str, bool]]:
    """Each published one in the namespace of the node ``name``: its input, if any takes it, and whether it
    is read. Nav2's own clouds are no sensor's.
    """
    namespace = name.rpartition("/")[0]
    for topic, kinds in node.get_topic_names_and_types():
        role = next((role for role, known in RANGING.items() if kinds[0] in known), "")
        is_range = "depth" in topic.lower() if role == "depth" else measures_range(kinds[0])
        is_output = topic.startswith(f"{name}/") or re.search("costmap|collision_monitor", topic)
        if is_range and not is_output:
            is_read = name in subscribers(node, topic)
            if (is_read or topic.startswith(f"{namespace}/")) and node.count_publishers(topic):
                yield topic, role, is_read


def unused_sensors(node: Node, name: str) -> Iterator[str]:
    """A line for each range topic that is not read, unless another of its kind is."""
    topics = list(range_topics(node, name))
    used = {role for _, role, is_read in topics if is_read}
    for topic, role, _ in topics:
        if role not in used:
            cure = f"remap '{role}' to it" if role else "have its driver publish a PointCloud2"
            yield f"{topic} is not used; if it is a range sensor, {cure}"


def misaddressed(node: Node, topic: str) -> str:
    """Nav2's launch files add a namespace to nodes, and none to the topics in their parameters."""
    namespace = node.get_namespace().rstrip("/")
    plain = topic.removeprefix(namespace)
    if namespace and any(name.startswith(f"{namespace}/") for name in subscribers(node, plain)):
        cure = f"run 'dbnn nav2 --namespace {namespace[1:]}'"
        return f"Nav2 reads {plain}, and this node publishes {topic}; {cure}"
    return ""
