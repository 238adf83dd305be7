"""How a result is judged: what the bundle says, under what the user sets."""

from __future__ import annotations

from dataclasses import dataclass, field

from dbnn_ros.settings import Settings
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.errors import SettingError, did_you_mean


@dataclass(frozen=True)
class Calibration:
    """A temperature for each method, and the limits past which a pixel is ``unknown``.

    ``labelled`` is false until ``dbnn calibrate`` has seen labels. ``familiar`` is the scene doubt of
    familiar frames, in nats; bundles of format 1 have none. ``min_safety`` comes from a budget of missed
    hazard.
    """

    temperatures: dict[str, float] = field(default_factory=dict)
    min_confidence: float = 0.5
    max_epistemic: float = 0.3
    labelled: bool = False
    max_novelty: float = 0.5
    familiar: float | None = None
    min_safety: float = 0.0


@dataclass(frozen=True)
class Policy:
    """How a mixture is calibrated, when a pixel is ``unknown``, and which class ids are safe.

    With ``patches``, the first three limits mark only patches that are likely wrong. ``familiar`` is None
    where the scene cannot be judged.
    """

    temperature: float
    min_confidence: float
    max_epistemic: float
    min_support: float
    safe: tuple[int, ...]
    max_novelty: float = 1.0
    patches: bool = False
    familiar: float | None = None
    min_safety: float = 0.0


def make_policy(calibration: Calibration, classes: Classes, settings: Settings) -> Policy:
    """The bundle's calibration under the user's overrides."""
    names = classes.join_split(settings.safe_classes)
    for name in names:
        if classes.find(name) is None:
            hint = did_you_mean(name, classes.names) or f"; it has {', '.join(classes.names)}"
            raise SettingError(f"safe_classes: the model has no class '{name}'{hint}")
    safe = {classes.find(name) for name in names or ("road",)}
    return Policy(
        settings.temperature or calibration.temperatures.get(settings.method, 1.0),
        calibration.min_confidence if settings.min_confidence < 0 else settings.min_confidence,
        calibration.max_epistemic if settings.max_epistemic < 0 else settings.max_epistemic,
        settings.min_support if settings.method_spec.has_spread else 0.0,
        tuple(sorted(index for index in safe if index is not None)),
        calibration.max_novelty if settings.max_novelty < 0 else settings.max_novelty,
        _marks_patches(calibration, settings),
        calibration.familiar if settings.method_spec.bayesian else None,
        calibration.min_safety if settings.min_safety < 0 else settings.min_safety,
    )


def _marks_patches(calibration: Calibration, settings: Settings) -> bool:
    """A limit that the user has set means what it says, pixel by pixel, unless they choose otherwise."""
    if settings.unknown_rule != "auto":
        return settings.unknown_rule == "patches"
    own = (
        settings.min_confidence >= 0
        or settings.max_epistemic >= 0
        or settings.min_support != Settings.min_support
    )
    return calibration.familiar is not None and not own
