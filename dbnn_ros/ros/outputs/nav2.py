"""Configuration for stock Nav2, and for the third-party semantic segmentation layer."""

from __future__ import annotations

import logging

import yaml

from dbnn_ros.costmap.settings import GeometrySettings
from dbnn_ros.costmap.update import MARK_HEIGHT
from dbnn_ros.model.bundle.store import Bundle
from dbnn_ros.settings import Settings

_TIMEOUT = 0.5
"""Seconds without a cloud after which Nav2 stops the robot. The node sends none while it has a fault."""
_CAMERA_OFFSET = 5.0
"""Metres allowed for the way from the robot's frame to the camera, from which the range counts."""

_log = logging.getLogger(__name__)


class _Quoted(str):
    """ROS takes more bare words for numbers and booleans than YAML does, such as y, 08 and inf."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
)


def stock_nav2(settings: GeometrySettings, node: str = "/dbnn") -> str:
    """YAML to merge into Nav2's parameters. Every value here differs from a default that would lose marks."""
    reach, heights = float(settings.max_range), {"min_obstacle_height": -1.0, "max_obstacle_height": 2.0}

    def source(topic: str, marks: bool) -> dict[str, object]:
        return {
            "topic": f"{node}/{topic}",
            "data_type": "PointCloud2",
            "marking": marks,
            "clearing": not marks,
            **heights,
            "obstacle_max_range" if marks else "raytrace_max_range": reach + _CAMERA_OFFSET,
            "expected_update_rate": _TIMEOUT,
        }

    costmap = {
        "trinary_costmap": False,
        "track_unknown_space": True,
        "use_maximum": False,
        "dbnn_grid": {
            "plugin": "nav2_costmap_2d::StaticLayer",
            "map_topic": f"{node}/costmap",
            "map_subscribe_transient_local": True,
        },
        "dbnn_obstacles": {
            "plugin": "nav2_costmap_2d::ObstacleLayer",
            "combination_method": 1,
            **heights,
            "observation_sources": "dbnn_marks dbnn_clearing",
            "dbnn_marks": source("obstacles", marks=True),
            "dbnn_clearing": source("clearing", marks=False),
        },
    }
    marks = MARK_HEIGHT - settings.base_height
    monitor = {
        "source_timeout": _TIMEOUT,
        "dbnn": {
            "type": "pointcloud",
            "topic": f"{node}/obstacles",
            "min_height": round(marks - 0.2, 3),
            "max_height": round(marks + 0.2, 3),
            "enabled": True,
        },
    }
    parts = {
        "Add dbnn_obstacles to the costmap's plugins, before its inflation layer. For graded costs and\n"
        "# ground that was not seen, also add dbnn_grid to a rolling costmap. It overwrites, so it must be\n"
        "# the first plugin.": {"local_costmap": {"local_costmap": {"ros__parameters": costmap}}},
        "Add dbnn to the monitor's observation_sources.": {"collision_monitor": {"ros__parameters": monitor}},
        "The controller takes one limit, so this replaces a speed filter's.": {
            "controller_server": {"ros__parameters": {"speed_limit_topic": f"{node}/speed_limit"}}
        },
    }
    return "\n".join(f"# {note}\n{yaml.safe_dump(part, sort_keys=False)}" for note, part in parts.items())


def nav2_layer(bundle: Bundle, settings: Settings) -> str:
    """YAML for Nav2's semantic segmentation layer: safe classes are free, and the rest lethal.

    ``unknown`` takes a tile over at once, or the road seen before would outvote it for a second. Its cost
    stays one under lethal: on a tie the layer keeps the first pixel, so an unknown edge could hide a hazard.
    """
    *names, unknown = bundle.manifest.classes.mask_names
    safe = [names[index] for index in bundle.manifest.policy(settings).safe]
    if not safe:
        _log.warning("no class is safe, so Nav2 could drive nowhere; pass --safe-classes")

    def group(classes: list[str], base: int, most: int, samples: int, dominant: bool) -> dict[str, object]:
        costs = {"base_cost": base, "max_cost": most, "mark_confidence": 0}
        return {
            "classes": list(map(_Quoted, classes)),
            **costs,
            "samples_to_max_cost": samples,
            "dominant_priority": dominant,
        }

    groups = {
        "safe": group(safe, 0, 0, 0, False),
        "hazard": group([name for name in names if name not in safe], 254, 254, 0, True),
        "doubt": group([unknown], 200, 253, 10, True),
    }
    groups = {name: entry for name, entry in groups.items() if entry["classes"]}
    camera = {
        "segmentation_topic": "/dbnn/mask",
        "confidence_topic": "/dbnn/mask_confidence",
        "labels_topic": "/dbnn/label_info",
        "pointcloud_topic": "/camera/depth/points",
        "max_obstacle_distance": 5.0,
        "min_obstacle_distance": 0.3,
        "tile_map_decay_time": 2.0,
        "use_cost_selection": True,
        "class_types": list(groups),
        **groups,
    }
    layer = {
        "plugin": "semantic_segmentation_layer::SemanticSegmentationLayer",
        "enabled": True,
        "observation_sources": "camera",
        "camera": camera,
    }
    whole = {"semantic_segmentation_layer": layer}
    return yaml.dump(whole, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True)
