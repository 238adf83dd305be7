"""The settings as declared, described and checked ROS parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from dbnn_ros.declaration import Rule
from dbnn_ros.errors import DbnnError, SettingError, did_you_mean
from dbnn_ros.settings import NodeSettings, Settings

RULES = NodeSettings.rules() | Settings.rules()
_READ_ONLY = ("preset", "autostart")
_NOT_OURS = ("use_sim_time", "start_type_description_service", "qos_overrides.")


def _descriptor(name: str, rule: Rule) -> ParameterDescriptor:
    # Dynamic typing lets 5 stand for 5.0; the Rule does the checking.
    descriptor = ParameterDescriptor(
        description=rule.meaning,
        additional_constraints=rule.allowed if rule.choices else "",
        dynamic_typing=True,
        read_only=name in _READ_ONLY,
    )
    if rule.limits and isinstance(rule.default, int):
        low, high = map(int, rule.limits)
        descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
    elif rule.limits:
        descriptor.floating_point_range = [
            FloatingPointRange(from_value=float(rule.limits[0]), to_value=float(rule.limits[1]))
        ]
    return descriptor


def _split(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    node, stream = NodeSettings.rules(), Settings.rules()
    return {k: v for k, v in values.items() if k in node}, {k: v for k, v in values.items() if k in stream}


class Parameters:
    """``node`` and ``segmenter`` are the settings in force. A bad change leaves them as they were.

    While the node is configured, ``apply`` is set: it puts a change into effect or raises.
    """

    def __init__(self, node: Node) -> None:
        # rclpy has no public way to see overrides that were never declared.
        given = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
        for_node, for_segmenter = _split(given)
        self.node = NodeSettings(**for_node)
        self.segmenter = Settings.create(self.node.preset, **for_segmenter)
        self.apply: Callable[[NodeSettings, Settings], None] | None = None
        self.misspelt = [
            f"the parameter '{name}' is unknown and has no effect{did_you_mean(name, RULES)}"
            for name in given
            if name not in RULES and not name.startswith(_NOT_OURS)
        ]
        for name, value in (asdict(self.node) | asdict(self.segmenter)).items():
            # An empty list has no type in ROS, so it is written as one empty name.
            stored = (list(value) or [""]) if isinstance(value, tuple) else value
            node.declare_parameter(name, stored, _descriptor(name, RULES[name]), ignore_override=True)
        node.add_on_set_parameters_callback(self._on_set)

    def _on_set(self, parameters: list[Parameter]) -> SetParametersResult:
        for_node, for_segmenter = _split({parameter.name: parameter.value for parameter in parameters})
        try:
            node = NodeSettings(**asdict(self.node) | for_node)
            segmenter = self.segmenter.changed(**for_segmenter)
            if self.apply:
                before = asdict(self.node) | asdict(self.segmenter)
                for name, value in (asdict(node) | asdict(segmenter)).items():
                    if value != before[name] and not RULES[name].live:
                        raise SettingError(f"{name} can only change while the node is unconfigured")
                self.apply(node, segmenter)
        except DbnnError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.node, self.segmenter = node, segmenter
        return SetParametersResult(successful=True)
