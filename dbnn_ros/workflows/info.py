"""Describes a bundle, for people and for Nav2."""

from __future__ import annotations

import logging
from collections import defaultdict
from importlib.util import find_spec

import yaml

from dbnn_ros.io.bundle import Bundle
from dbnn_ros.io.outputs import mask_names
from dbnn_ros.segmenter import make_policy
from dbnn_ros.settings import Settings

_log = logging.getLogger(__name__)


def describe(bundle: Bundle) -> str:
    """Every file is read, so a damaged one is reported."""
    manifest = bundle.manifest
    spec, posterior, calibration = manifest.input, manifest.posterior, manifest.calibration
    counts = {role: sum(value.numel() for value in bundle.view(role).values()) for role in manifest.files}
    megabytes = sum((bundle.path / entry["name"]).stat().st_size for entry in manifest.files.values()) / 1e6
    name = manifest.network.get("name") or manifest.network.get("config", {}).get("model_type")
    lines = {
        "Bundle": f"{bundle.path} ({megabytes:.1f} MB, hash {bundle.digest[:12]})",
        "Network": f"{name} ({manifest.network.get('kind')}), {counts.get('weights', 0) / 1e6:.2f} M weights",
        "Input": f"{spec.width}x{spec.height} RGB, mean {_rounded(spec.mean)}, std {_rounded(spec.std)}",
        "Classes": ", ".join(f"{index} {name}" for index, name in enumerate(mask_names(manifest.classes))),
        "Posterior": "none yet; run 'dbnn fit'",
        "Calibration": "uncalibrated; 'dbnn calibrate' needs labels",
        "Unknown": f"confidence under {calibration.min_confidence}, "
        f"or epistemic over {calibration.max_epistemic} nats",
    }
    package = str(name).partition(":")[0].partition(".")[0]
    if manifest.network.get("kind") == "factory" and not (package and find_spec(package)):
        lines["Problem"] = f"'{package}' cannot be imported here; install it, or add its folder to PYTHONPATH"
    if posterior:
        inf = f"INF, N = {posterior.n:.4g}, tau = {posterior.tau:.4g}"
        lines["Posterior"] = inf if posterior.kind == "inf" else "MC dropout"
    if calibration.labelled:
        lines["Calibration"] = "temperature " + ", ".join(
            f"{m} {t}" for m, t in calibration.temperatures.items()
        )
    if "samples" in manifest.files:
        lines["Weight set"] = "{count} samples stored, for seed {seed}".format(
            **manifest.provenance["samples"]
        )
    by_reason = defaultdict(list)
    for layer, reason in manifest.provenance.get("fit", {}).get("deterministic", {}).items():
        by_reason[reason].append(layer)
    if by_reason:
        groups = (f"{reason}: {', '.join(layers)}" for reason, layers in by_reason.items())
        lines["Deterministic"] = f"\n{'':15}".join(groups)
    return "\n".join(f"{key + ':':15}{value}" for key, value in lines.items())


def _rounded(values: tuple[float, ...]) -> str:
    return " ".join(f"{value:.4g}" for value in values)


def nav2_layer(bundle: Bundle, settings: Settings) -> str:
    """YAML for Nav2's semantic segmentation layer: safe classes are free, and the rest lethal.

    ``unknown`` is costly at once, and lethal only when it persists.
    """
    *names, unknown = mask_names(bundle.manifest.classes)
    safe = [names[index] for index in make_policy(bundle.manifest, settings).safe]
    if not safe:
        _log.warning("no class is safe, so Nav2 could drive nowhere; pass --safe-classes")

    def group(classes: list[str], base: int, most: int, samples: int, dominant: bool) -> dict[str, object]:
        costs = {"base_cost": base, "max_cost": most, "mark_confidence": 0}
        return {"classes": classes, **costs, "samples_to_max_cost": samples, "dominant_priority": dominant}

    groups = {
        "safe": group(safe, 0, 0, 0, False),
        "hazard": group([name for name in names if name not in safe], 254, 254, 0, True),
        "doubt": group([unknown], 200, 254, 10, False),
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
    return yaml.safe_dump({"semantic_segmentation_layer": layer}, sort_keys=False, default_flow_style=None)
