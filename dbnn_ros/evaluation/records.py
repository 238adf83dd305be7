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


class ClassSafety(TypedDict, total=False):
    """``objects`` is a count, and the others are in per cent."""

    missed_hazard: float | None
    false_alarm: float | None
    objects: int
    missed_objects: float | None


class SignalSummary(TypedDict):
    """Average precision, and the false-positive rate at 95% recall, in per cent."""

    ap: float | None
    fpr95: float | None


class SafetySummary(ClassSafety, total=False):
    """Each point of ``hazard_curve`` is a threshold with its false alarms and missed hazard."""

    safety_frames: int
    class_safety: dict[str, ClassSafety]
    hazard_curve: list[tuple[float, float, float]]
    signals: dict[str, SignalSummary]


class MethodSummary(ScoreSummary, SafetySummary, total=False):
    """The scores, ``curves``, ``confusion`` and ``raw`` (the scores at temperature 1) need labels."""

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
    confusion: list[list[int]]


class Moment(TypedDict, total=False):
    """A frame of high ``epistemic`` uncertainty, or with many wrong ``pixels`` or cells. ``picture`` is a
    JPEG in base 64. A needless stop has its ``cause``, and a ``limit`` a ``shortfall`` under the ``speed``.
    """

    source: str
    frame: int
    name: str
    stamp: float
    epistemic: float
    pixels: int
    picture: str
    shortfall: float
    cause: str
    speed: float
    limit: float


class DrivingResult(TypedDict):
    """``lacks`` says why a figure cannot be given. ``timeline`` has each frame's limit and speed driven.

    Each of ``verdicts`` is a frame, its stamp, whether its braking was needless and its way clear, and its
    missed and its standing cells.
    """

    counts: dict[str, int]
    verdicts: list[list[float]]
    lacks: dict[str, str]
    stops: list[Moment]
    misses: list[Moment]
    timeline: list[tuple[int, float, float | None]]


class DrivingSummary(TypedDict):
    """In per cent, for the first method, and over the ``sources`` that give them."""

    needless_braking: float | None
    missed_obstacles: float | None
    clear_frames: int
    standing_marks: int
    missed_cells: float | None
    obstacles_near_path: int
    missed_near_path: int
    stops: list[Moment]
    misses: list[Moment]
    sources: dict[str, DrivingResult]


class Timeline(TypedDict, total=False):
    """For each method, the mean epistemic uncertainty of each frame; None where it was untrusted.

    ``scene_doubt`` has the scene's uncertainty, for the methods that the bundle has a baseline for.
    """

    frames: list[int]
    epistemic: dict[str, list[float | None]]
    scene_doubt: dict[str, list[float | None]]


class SourceResult(TypedDict, total=False):
    """A bag that holds only a node's results has no ``timeline`` and no ``engine``.

    ``stretches`` has the first method's sums for a comparison, and ``titles`` the names of grouped classes.
    """

    source: str
    refused_frames: int
    failed_passes: int
    tallies: dict[str, TallyState]
    timeline: Timeline
    moments: list[Moment]
    engine: dict[str, str]
    worst: dict[str, list[Moment]]
    stretches: list[list[float]]
    errors: list[tuple[int, int]]
    titles: dict[str, str]
    warnings: list[str]
    driving: DrivingResult
    unscored_labels: int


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
    missed_hazard: float | None
    false_alarm: float | None


class FailedSource(TypedDict):
    source: str
    error: str


class BundleSummary(TypedDict):
    path: str
    hash: str
    calibrated: bool
    familiar: float | None


class Difference(TypedDict):
    """``interval`` holds ours less theirs with 95% confidence. It is None where the data is too little."""

    ours: float
    theirs: float
    interval: tuple[float, float] | None
    verdict: str


class Comparison(TypedDict):
    bundle: BundleSummary
    method: str
    frames: int
    stretches: int
    figures: dict[str, Difference]
    worse: list[Moment]


class _Explained(TypedDict, total=False):
    why: str


class Verdict(_Explained):
    """``value`` is None where the frames could not measure it, and then it is not ``met``."""

    requirement: str
    method: str
    value: float | None
    met: bool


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
    classes: list[str]
    safe_classes: list[str]
    worst: dict[str, list[Moment]]
    warnings: list[str]
    requirements: list[Verdict]
    against: Comparison | None
    driving: DrivingSummary | None
