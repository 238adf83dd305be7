"""Describes a bundle for people."""

from __future__ import annotations

from collections import defaultdict
from importlib.util import find_spec
from typing import Any

from dbnn_ros.io.store import SHIPPED, Bundle
from dbnn_ros.outputs.status import UNFAMILIAR
from dbnn_ros.settings import Settings

_NEXT_LINE = "\n" + " " * 15


def describe(bundle: Bundle) -> str:
    """Every file is read, so a damaged one is reported."""
    manifest = bundle.manifest
    spec, posterior, calibration = manifest.input, manifest.posterior, manifest.calibration
    counts = {role: sum(value.numel() for value in bundle.view(role).values()) for role in manifest.files}
    megabytes = sum((bundle.path / entry["name"]).stat().st_size for entry in manifest.files.values()) / 1e6
    name = manifest.network.get("name") or manifest.network.get("config", {}).get("model_type")
    name = name or f"{len(manifest.network.get('steps', ()))} steps"
    channels = manifest.network.get("wiring", {}).get("channels", "rgb")
    order = slice(None, None, -1 if channels == "bgr" else 1)
    lines = {
        "Bundle": f"{bundle.path} ({megabytes:.1f} MB, hash {bundle.digest[:12]})",
        "Network": f"{name} ({manifest.network.get('kind')}), {counts.get('weights', 0) / 1e6:.2f} M weights",
        "Input": f"{spec.width}x{spec.height} {channels.upper()}, mean {_rounded(spec.mean[order])}, std "
        f"{_rounded(spec.std[order])}",
        "Classes": ", ".join(f"{index} {name}" for index, name in enumerate(manifest.classes.mask_names)),
        "Safe": ", ".join(manifest.classes.names[i] for i in manifest.policy(Settings()).safe)
        or "none; set safe_classes",
        "Posterior": "none yet; run 'dbnn fit'",
        "Calibration": "uncalibrated; temperatures need 'dbnn calibrate' with labels",
        "Unknown": f"confidence under {calibration.min_confidence}, "
        f"or epistemic over {calibration.max_epistemic} nats",
        "Novelty": "none; 'dbnn fit' adds it",
    }
    if manifest.novelty:
        layers = ", ".join(tap.layer.removeprefix("model.") for tap in manifest.novelty.taps)
        lines["Novelty"] = f"unknown over {calibration.max_novelty}; from the outputs of {layers}"
    if calibration.familiar:
        lines["Familiar"] = (
            f"a scene doubt of {calibration.familiar} nats; the status warns at {UNFAMILIAR:g} times that"
        )
    if budget := manifest.provenance.get("budget"):
        lines["Budget"] = _NEXT_LINE.join(_budget(budget, calibration.min_safety))
    elif calibration.min_safety:
        lines["Unknown"] += f", or safe ground under {calibration.min_safety}"
    package = str(name).partition(":")[0].partition(".")[0]
    if manifest.network.get("kind") == "factory" and not (package and find_spec(package)):
        lines["Problem"] = f"'{package}' cannot be imported here; install it, or add its folder to PYTHONPATH"
    if posterior:
        inf = f"INF, N = {posterior.n:.4g}, tau = {posterior.tau:.4g}"
        lines["Posterior"] = inf if posterior.kind == "inf" else "MC dropout"
    if calibration.labelled:
        temperatures = (f"{method} {value}" for method, value in calibration.temperatures.items())
        lines["Calibration"] = f"temperature {', '.join(temperatures)}"
    if manifest.taught:
        lines["Taught"] = _NEXT_LINE.join(
            f"{t.id}  {t.name}: {t.frames} frames, {t.labels}{'' if t.classes else ', for novelty only'}"
            for t in manifest.taught
        )
    if "samples" in manifest.files:
        stored = manifest.provenance["samples"]
        lines["Weight set"] = f"{stored['count']} samples stored, for seed {stored['seed']}"
    by_reason = defaultdict(list)
    for layer, reason in manifest.provenance.get("fit", {}).get("deterministic", {}).items():
        by_reason[reason].append(layer)
    if by_reason:
        groups = (f"{reason}: {_first_few(layers)}" for reason, layers in by_reason.items())
        lines["Deterministic"] = _NEXT_LINE.join(groups)
    return "\n".join(f"{key + ':':15}{value}" for key, value in lines.items())


def shipped_models() -> str:
    rows = (f"  {name:9}{use}. Licence: {licence}." for name, (use, licence) in SHIPPED.items())
    return "\n".join(["Shipped models:", *rows])


def _budget(record: dict[str, Any], min_safety: float) -> list[str]:
    def change(name: str) -> str:
        return "not measured" if None in record[name] else "{:.2f}% to {:.2f}%".format(*record[name])

    count, worst = record["stretches"], record["worst_stretch"]
    outcome = f"needs min_safety {min_safety}" if min_safety else "is met with no threshold added"
    return [
        f"{record['budget']:g}% of missed hazard {outcome}, for {record['method']} with "
        f"{', '.join(record['safe_classes'])} as safe.",
        f"On {count} stretches, missed hazard goes from {change('missed_hazard')}, and false alarms from "
        f"{change('false_alarm')}. The margin for so few stretches takes {worst / (count + 1):.2f}%.",
        "It bounds the average over stretches, and no single one. It assumes that later stretches are like "
        "these,",
        f"with the same camera and settings, and that none misses over {worst:g}%.",
    ]


def _first_few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _rounded(values: tuple[float, ...]) -> str:
    return " ".join(f"{value:.4g}" for value in values)
