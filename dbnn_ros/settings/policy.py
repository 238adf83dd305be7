"""How a result is judged: what the bundle says, under what the user sets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from dbnn_ros.settings import Settings
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.numbers import Finite, Positive


@dataclass(frozen=True)
class Calibration:
    """A temperature for each method, and the limits past which a pixel is ``unknown``.

    ``labelled`` is false until ``dbnn calibrate`` has seen labels. ``familiar`` is the scene doubt of
    familiar frames, in nats; bundles of format 1 have none. ``min_safety`` comes from a budget of missed
    hazard.
    """

    temperatures: dict[str, Positive] = field(default_factory=dict)
    min_confidence: Finite = 0.5
    max_epistemic: Positive = 0.3
    labelled: bool = False
    max_novelty: Positive = 0.5
    familiar: Positive | None = None
    min_safety: Finite = 0.0


@dataclass(frozen=True)
class Policy:
    """How a mixture is calibrated, when a pixel is ``unknown``, and which class ids are safe.

    With ``patches``, the first three limits mark only patches that are likely wrong, except for those named
    in ``strict``. ``familiar`` is None where the scene cannot be judged.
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
    strict: tuple[str, ...] = ()

    @property
    def by_pixel(self) -> tuple[str, ...]:
        """The limits that mark every pixel past them."""
        return self.strict if self.patches else ("min_confidence", "max_epistemic", "min_support")


def make_policy(
    calibration: Calibration, classes: Classes, safe: Sequence[str], settings: Settings
) -> Policy:
    """The bundle's calibration and ``safe`` classes, under the user's overrides.

    Under the rule auto, a limit that is tighter than the bundle's means what it says, pixel by pixel. So
    tightening a limit never marks less, loosening one never marks more, and neither changes the others.
    """
    named = classes.ids(settings.safe_classes or safe, "safe_classes")
    road = classes.find("road")
    confidence = calibration.min_confidence if settings.min_confidence < 0 else settings.min_confidence
    epistemic = calibration.max_epistemic if settings.max_epistemic < 0 else settings.max_epistemic
    tighter = {
        "min_confidence": confidence > calibration.min_confidence,
        "max_epistemic": epistemic < calibration.max_epistemic,
        "min_support": settings.min_support > Settings.min_support,
    }
    auto = settings.unknown_rule == "auto"
    return Policy(
        settings.temperature or calibration.temperatures.get(settings.method, 1.0),
        confidence,
        epistemic,
        settings.min_support if settings.method_spec.has_spread else 0.0,
        tuple(sorted(set(named))) or (() if road is None else (road,)),
        calibration.max_novelty if settings.max_novelty < 0 else settings.max_novelty,
        calibration.familiar is not None if auto else settings.unknown_rule == "patches",
        calibration.familiar if settings.method_spec.bayesian else None,
        calibration.min_safety if settings.min_safety < 0 else settings.min_safety,
        tuple(name for name, holds in tighter.items() if holds and auto),
    )
