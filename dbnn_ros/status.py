"""What is said about a result and about the model, live and offline alike."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from dbnn_ros import __version__
from dbnn_ros.io.outputs import OUTPUTS, mask_names

if TYPE_CHECKING:
    from dbnn_ros.prediction import Prediction
    from dbnn_ros.segmenter import Segmenter

OK, WARN, ERROR = 0, 1, 2
_FROZEN_AFTER = 5


@dataclass(frozen=True)
class Status:
    """``level`` is that of ``diagnostic_msgs``; ``state`` is one word for programs."""

    level: int
    state: str
    detail: str = ""
    values: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, prediction: Prediction) -> Status:
        values = {"passes": prediction.passes, **prediction.summary}
        if prediction.state != "ok":
            return cls(ERROR, prediction.state, prediction.detail, values)
        if prediction.repeats >= _FROZEN_AFTER:
            return cls(WARN, "ok", "frames are identical; is the camera frozen?", values)
        return cls(OK, "ok", "", values)

    @property
    def message(self) -> str:
        return f"{self.state}: {self.detail}" if self.detail else self.state

    def pairs(self) -> dict[str, str]:
        texts = {key: str(v) if isinstance(v, int) else f"{v:.4g}" for key, v in self.values.items()}
        return {"state": self.state, **texts}


def model_info(segmenter: Segmenter) -> str:
    """The JSON of ``~/model_info``."""
    engine, classes, policy = segmenter.engine, segmenter.classes, segmenter.policy
    manifest = engine.bundle.manifest
    info = {
        "version": __version__,
        "bundle": str(engine.bundle.path),
        "bundle_hash": engine.bundle.digest,
        "calibrated": segmenter.settings.method in manifest.calibration.temperatures,
        "posterior": manifest.posterior.kind if manifest.posterior else None,
        "method": segmenter.settings.method,
        "backend": engine.backend.name,
        "device": str(engine.backend.device),
        "network_size": engine.size,
        "classes": classes.names,
        "colours": classes.colours,
        "unknown_id": len(classes),
        "unknown_name": mask_names(classes)[-1],
        "safe_classes": [classes.names[index] for index in policy.safe],
        "thresholds": {key: value for key, value in asdict(policy).items() if key != "safe"},
        "units": {name: output.meaning for name, output in OUTPUTS.items()},
        "settings": asdict(segmenter.settings),
    }
    return json.dumps(info)
