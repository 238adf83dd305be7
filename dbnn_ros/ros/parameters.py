"""The settings as declared, described and checked ROS parameters."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from dbnn_ros.ros.parameter_files import ignored_files
from dbnn_ros.settings import MOUNTING_SETTINGS, NodeSettings, Settings
from dbnn_ros.settings.declaration import Rule
from dbnn_ros.settings.geometry import PLACEMENT_SETTINGS, GeometrySettings
from dbnn_ros.util.errors import DbnnError, SettingError, did_you_mean

Mountings = dict[str, dict[str, Any]]
"""For each named camera, the settings that it does not share with the others."""

RULES = NodeSettings.rules() | Settings.rules() | GeometrySettings.rules()
_PER_CAMERA = (*MOUNTING_SETTINGS, *PLACEMENT_SETTINGS)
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
        least, most = map(float, rule.limits)
        descriptor.floating_point_range = [FloatingPointRange(from_value=least, to_value=most)]
    return descriptor


def _mountings(before: Mountings, values: Mapping[str, Any]) -> Mountings:
    """With those of ``values`` that have names such as ``rear.rotation``."""
    after = {camera: dict(own) for camera, own in before.items()}
    for name, value in values.items():
        camera, _, setting = name.partition(".")
        if setting in _PER_CAMERA:
            after.setdefault(camera, {})[setting] = RULES[setting].check(name, value)
    return after


class Parameters:
    """``node``, ``segmenter`` and ``geometry`` are the settings in force. A bad change leaves them alone.

    While the node is configured, ``apply`` is set: it puts a change into effect or raises. Its last
    argument is the bundle, if that was set.
    """

    def __init__(self, node: Node) -> None:
        # rclpy has no public way to see overrides that were never declared.
        given = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
        self.node = NodeSettings(**NodeSettings.pick(given))
        self.segmenter = Settings.create(self.node.preset, **Settings.pick(given))
        self.geometry = GeometrySettings(**GeometrySettings.pick(given))
        self.apply: Callable[[Settings, list[Settings], GeometrySettings, str | None], None] | None = None
        own_names = [f"{camera}.{name}" for camera in self.node.cameras for name in _PER_CAMERA]
        self.mountings = _mountings({}, {name: given[name] for name in own_names if name in given})
        self.misspelt = [
            f"the parameter '{name}' is unknown and has no effect{did_you_mean(name, [*RULES, *own_names])}"
            for name in given
            if name not in RULES and name not in own_names and not name.startswith(_NOT_OURS)
        ]
        self.misspelt += ignored_files(sys.argv, node.get_fully_qualified_name(), RULES)
        for name, value in _flat(self.node, self.segmenter, self.geometry).items():
            # An empty list has no type in ROS, so it is written as one empty name.
            stored = (list(value) or [""]) if isinstance(value, tuple) else value
            node.declare_parameter(name, stored, _descriptor(name, RULES[name]), ignore_override=True)
        for name in own_names:
            camera, _, setting = name.partition(".")
            value = _flat(self.for_camera(camera), self.geometry_for(camera))[setting]
            node.declare_parameter(name, value, _descriptor(setting, RULES[setting]), ignore_override=True)
        node.add_on_set_parameters_callback(self._on_set)

    def for_camera(self, name: str) -> Settings:
        """The Segmenter's settings, under that camera's own mounting."""
        return self.segmenter.changed(**Settings.pick(self.mountings.get(name, {})))

    def geometry_for(self, name: str) -> GeometrySettings:
        return self.geometry.changed(**GeometrySettings.pick(self.mountings.get(name, {})))

    def _on_set(self, parameters: list[Parameter]) -> SetParametersResult:
        given = {parameter.name: parameter.value for parameter in parameters}
        try:
            mountings = _mountings(self.mountings, given)
            node = self.node.changed(**NodeSettings.pick(given))
            segmenter = self.segmenter.changed(**Settings.pick(given))
            geometry = self.geometry.changed(**GeometrySettings.pick(given))
            cameras = [segmenter.changed(**Settings.pick(own)) for own in mountings.values()]
            if self.apply:
                before = _flat(self.node, self.segmenter, self.geometry)
                for name, value in _flat(node, segmenter, geometry).items():
                    if value != before[name] and not RULES[name].live:
                        raise SettingError(f"{name} can only change while the node is unconfigured")
                self.apply(segmenter, cameras, geometry, node.bundle if "bundle" in given else None)
        except DbnnError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.node, self.segmenter, self.geometry, self.mountings = node, segmenter, geometry, mountings
        return SetParametersResult(successful=True)


def _flat(*groups: Any) -> dict[str, Any]:
    return {name: value for group in groups for name, value in asdict(group).items()}
