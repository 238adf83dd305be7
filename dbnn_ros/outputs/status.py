"""What is said about a result, live and offline alike."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbnn_ros.pipeline import Result
    from dbnn_ros.prediction import Prediction

OK, WARN, ERROR = 0, 1, 2
UNFAMILIAR = 5.0
"""A scene with this many times the familiar doubt raises a warning."""
MOSTLY_NOVEL = 0.25
"""So does one with this share of novel pixels. Samples may well agree that nothing in it has a class."""


@dataclass(frozen=True)
class Status:
    """``level`` is that of ``diagnostic_msgs``; ``state`` is one word for programs."""

    level: int
    state: str
    detail: str = ""
    values: dict[str, float] = field(default_factory=dict)
    limited_by: str = ""
    execution: str = ""

    @classmethod
    def of(cls, prediction: Prediction) -> Status:
        values = {"passes": prediction.passes, **prediction.summary}
        if prediction.unfamiliarity is not None:
            values["unfamiliarity"] = prediction.unfamiliarity
        if prediction.state != "ok":
            return cls(ERROR, prediction.state, prediction.detail, values)
        warnings = []
        if hidden := values["hidden_share"]:
            warnings.append(
                f"{hidden:.0%} of the view is hidden; clean the lens, or set self_mask if that is the robot, "
                "or check the cable if it is noise"
            )
        if prediction.frozen:
            warnings.append(
                "frames are identical but for noise, and there is no odometry; is the camera frozen?"
            )
        if not prediction.policy.safe:
            warnings.append("no class is safe, so hazard is 255 everywhere; set safe_classes")
        if values.get("unfamiliarity", 0) > UNFAMILIAR:
            warnings.append(
                f"the scene is unfamiliar, with {values['unfamiliarity']:.0f} times the model's usual "
                "uncertainty; teaching it a few frames from here would help ('dbnn pick' chooses them)"
            )
        elif (novel := values.get("novel_share", 0)) > MOSTLY_NOVEL:
            warnings.append(f"the scene is unfamiliar: {novel:.0%} of it is like none of the model's classes")
        return cls(OK, "ok", values=values).with_warnings(*warnings)

    @classmethod
    def of_result(cls, result: Result) -> Status:
        """A frame that cannot be placed on the ground is an error to whoever asked for metres."""
        status = cls.of(result.prediction)
        if update := result.costmap:
            metres = {"free_distance": update.free_distance, "speed_limit": update.speed_limit}
            status = replace(status, values=status.values | metres, limited_by=str(update.limit))
            status = status.with_warnings(*update.warnings)
            if update.problem and status.level != ERROR:
                status = replace(status, level=ERROR, state="no_geometry", detail=update.problem)
        return status.with_warnings(*result.warnings)

    def with_warnings(self, *warnings: str) -> Status:
        """Empty ones are no warning. An error keeps its own words."""
        if self.level == ERROR or not any(warnings):
            return self
        return replace(self, level=WARN, detail="; ".join(filter(None, (self.detail, *warnings))))

    @property
    def message(self) -> str:
        return f"{self.state}: {self.detail}" if self.detail else self.state

    def pairs(self) -> dict[str, str]:
        texts = {key: str(v) if isinstance(v, int) else f"{v:.4g}" for key, v in self.values.items()}
        words = {"limited_by": self.limited_by, "execution": self.execution}
        return {"state": self.state, **texts} | {key: text for key, text in words.items() if text}
