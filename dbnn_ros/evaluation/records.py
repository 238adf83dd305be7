"""The shapes of an evaluation's results. They are stored as JSON, so their keys are public."""

from __future__ import annotations

from typing import Any, TypedDict

TallyState = dict[str, Any]
"""The sums of one ``Tally``, which only it reads."""
Curve = list[tuple[float, float]]


class ScoreSummary(TypedDict, total=False):
    """Shares are in per cent, and NLL in nats a pixel. What cannot be computed is None."""

    pixels: int
    acc: float | None
    acc_90: float | None
    unc_90: float | None
    iou: float | None
    iou_90: float | None
    nll: float | None
    cov_90: float | None
    ece: float | None
    brier: float | None
    auroc: float | None
    class_iou: dict[str, float | None]


class MethodSummary(ScoreSummary, total=False):
    """The scores, ``curves`` and ``raw`` (the scores at temperature 1) are there only with labels."""

    frames: int
    labelled_frames: int
    untrusted_frames: int
    passes: float | None
    throughput: float | None
    mean_confidence: float | None
    mean_entropy: float | None
    mean_epistemic: float | None
    unknown: float | None
    flicker: float | None
    curves: dict[str, Curve]
    raw: ScoreSummary


class Moment(TypedDict, total=False):
    """A frame of high epistemic uncertainty. ``picture`` is a JPEG in base 64."""

    source: str
    frame: int
    name: str
    stamp: float
    epistemic: float
    picture: str


class Timeline(TypedDict):
    """For each method, the mean epistemic uncertainty of each frame; None where it was untrusted."""

    frames: list[int]
    epistemic: dict[str, list[float | None]]


class SourceResult(TypedDict, total=False):
    """A bag that holds only a node's results has no ``timeline`` and no ``engine``."""

    source: str
    refused_frames: int
    failed_passes: int
    tallies: dict[str, TallyState]
    timeline: Timeline
    moments: list[Moment]
    engine: dict[str, str]


class SourceSummary(TypedDict):
    """The figures are the first method's."""

    source: str
    refused_frames: int
    timeline: Timeline | None
    frames: int
    untrusted_frames: int
    mean_epistemic: float | None
    unknown: float | None
    iou: float | None


class FailedSource(TypedDict):
    source: str
    error: str


class BundleSummary(TypedDict):
    path: str
    hash: str
    calibrated: bool


class Metrics(TypedDict):
    """The content of ``metrics.json``."""

    methods: dict[str, MethodSummary]
    sources: list[SourceSummary]
    failed: list[FailedSource]
    moments: list[Moment]
    bundle: BundleSummary
    temperatures: dict[str, float]
    engine: dict[str, str] | None
    settings: dict[str, Any]
    versions: dict[str, str]
