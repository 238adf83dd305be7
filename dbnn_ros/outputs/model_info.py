"""What is said about the model, live and offline alike."""

from __future__ import annotations

import json
from dataclasses import asdict

from dbnn_ros.outputs.registry import offered, pictures
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.util.version import __version__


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
        "novelty": manifest.novelty is not None,
        "method": segmenter.settings.method,
        "backend": engine.backend.name,
        "device": str(engine.backend.device),
        "execution": segmenter.execution,
        "network_size": engine.size,
        "classes": classes.names,
        "colours": classes.colours,
        "unknown_id": len(classes),
        "unknown_name": classes.mask_names[-1],
        "safe_classes": [classes.names[index] for index in policy.safe],
        "thresholds": {key: value for key, value in asdict(policy).items() if key != "safe"},
        "units": {name: output.meaning for name, output in pictures(offered(engine.maps)).items()},
        "settings": asdict(segmenter.settings),
    }
    return json.dumps(info)
