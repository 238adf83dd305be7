"""Names a job after all that its result depends on, in a way that outlasts an upgrade."""

from __future__ import annotations

import hashlib
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

_FORMAT = "0.1.0"
"""Changing this makes every stored result be computed again."""

_ALWAYS = {
    "Settings": "method backend device half_precision threads seed samples network_width network_height "
    "samples_per_frame burst pass_probability max_skips z_size z_decay y_size y_decay search trust_scale "
    "burst_share cut_share max_gap paper_size paper_decay ema_decay min_contrast temperature "
    "min_confidence max_epistemic min_support safe_classes",
    "SourceOptions": "topic rate bit_depth classes labels label_topic label_classes renames",
    "Manifest": "network input classes posterior calibration provenance files",
    "InputSpec": "width height mean std",
    "PosteriorSpec": "kind n tau folds",
    "Calibration": "temperatures min_confidence max_epistemic labelled",
    "SegmentJob": "source options bundle settings out outputs whole",
    "EvaluateJob": "source options bundle settings methods",
}
"""The fields of the first release. Any other counts only when it is not at its default, so that adding
one leaves the names of finished jobs as they were."""


def key_of(job: Any, files: Any) -> str:
    return hashlib.sha256(f"({_FORMAT!r}, {_spelt(job)}, {files!r})".encode()).hexdigest()[:16]


def _spelt(value: Any) -> str:
    if not is_dataclass(value):
        return repr(value)
    kind = type(value).__name__
    always = _ALWAYS.get(kind, "").split()
    added = [
        f.name
        for f in fields(value)
        if f.compare and f.name not in always and getattr(value, f.name) != _default(f)
    ]
    return f"{kind}({', '.join(f'{name}={_spelt(getattr(value, name))}' for name in (*always, *added))})"


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
