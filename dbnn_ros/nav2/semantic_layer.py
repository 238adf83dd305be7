"""Configuration for Nav2's third-party semantic segmentation layer."""

from __future__ import annotations

import logging
from typing import Any

import yaml

from dbnn_ros.io.store import Bundle
from dbnn_ros.settings import Settings

_log = logging.getLogger(__name__)


class Quoted(str):
    """ROS takes more bare words for numbers and booleans than YAML does, such as y, 08 and inf."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    Quoted, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, '"')
)


def as_yaml(tree: dict[str, Any], **options: Any) -> str:
    return str(yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, **options))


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
        costs = {"base_cost": base, "max_cost": most, "mark_confidence": 0, "samples_to_max_cost": samples}
        return {"classes": list(map(Quoted, classes)), **costs, "dominant_priority": dominant}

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
    return as_yaml({"semantic_segmentation_layer": layer}, default_flow_style=None)
