"""How a result is judged: what the bundle says, under what the user sets."""

from __future__ import annotations

from dataclasses import dataclass, field

from dbnn_ros.classes import Classes
from dbnn_ros.errors import SettingError, did_you_mean
from dbnn_ros.settings import Settings


@dataclass(frozen=True)
class Calibration:
    """A temperature for each method, and the limits past which a pixel is ``unknown``.

    ``labelled`` is false until ``dbnn calibrate`` has seen labels.
    """

    temperatures: dict[str, float] = field(default_factory=dict)
    min_confidence: float = 0.5
    max_epistemic: float = 0.3
    labelled: bool = False


@dataclass(frozen=True)
class Policy:
    """How a mixture is calibrated, when a pixel is ``unknown``, and which class ids are safe."""

    temperature: float
    min_confidence: float
    max_epistemic: float
    min_support: float
    safe: tuple[int, ...]


def make_policy(calibration: Calibration, classes: Classes, settings: Settings) -> Policy:
    """The bundle's calibration under the user's overrides."""
    for name in settings.safe_classes:
        if classes.find(name) is None:
            hint = did_you_mean(name, classes.names) or f"; it has {', '.join(classes.names)}"
            raise SettingError(f"safe_classes: the model has no class '{name}'{hint}")
    safe = {classes.find(name) for name in settings.safe_classes or ("road",)}
    return Policy(
        settings.temperature or calibration.temperatures.get(settings.method, 1.0),
        calibration.min_confidence if settings.min_confidence < 0 else settings.min_confidence,
        calibration.max_epistemic if settings.max_epistemic < 0 else settings.max_epistemic,
        settings.min_support if settings.traits.has_spread else 0.0,
        tuple(sorted(index for index in safe if index is not None)),
    )
