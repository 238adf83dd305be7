"""The gate of ``dbnn evaluate --require``."""

from __future__ import annotations

import logging
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.evaluation.records import Comparison, Metrics, Verdict
from dbnn_ros.evaluation.tally import OBSTACLE
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.errors import SettingError, did_you_mean

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_FORM = re.compile(r"\s*(.+?)\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(%?)\s*")
_SHARES = ("miou", "iou", "iou_90", "acc", "acc_90", "unc_90", "cov_90")
"""In per cent, and better when higher."""
_OF_CLASSES = (*_SHARES, "nll", "ece", "brier", "auroc")
_OF_SAFETY = ("missed_hazard", "missed_objects", "false_alarm")
_OF_SIGNALS, _SIGNALS = ("ap", "fpr95"), ("novelty", "hazard", "entropy", "epistemic")
_OF_STREAM = (
    *("frames", "labelled_frames", "untrusted_frames", "refused_frames", "passes", "throughput"),
    *("unknown", "flicker", "mean_confidence", "mean_entropy", "mean_epistemic"),
)
OF_DRIVING = ("needless_braking", "missed_obstacles")
NAMES = (*_OF_CLASSES, *_OF_SAFETY, *_OF_SIGNALS, *_OF_STREAM, *OF_DRIVING)
_IN_PER_CENT = (*_SHARES, "ece", *_OF_SAFETY, *_OF_SIGNALS, "unknown", "flicker", *OF_DRIVING)
_OF_MISSES = ("missed_hazard", "missed_objects", "missed_obstacles", *_OF_SIGNALS)
_USELESS = {
    "calls everything safe": {*_OF_MISSES, "miou", "iou"},
    "flags everything": {"false_alarm", "needless_braking"},
}
"""What a useless model does, and the figures that expose it."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Requirement:
    """``part`` is the class or signal after a dot, as in ``missed_hazard.pedestrian<=1``."""

    text: str
    name: str
    part: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Requirement:
        form = _FORM.fullmatch(text.lower().replace("≥", ">=").replace("≤", "<="))
        if not form:
            raise SettingError(f"--require '{text}' is not of the form 'miou>=70'; a shell needs the quotes")
        name, _, part = form[1].partition(".")
        name = name.replace("-", "_").replace(" ", "_").replace("miou_", "iou_")
        if name not in NAMES:
            hint = did_you_mean(name, NAMES) or f"; the names are {', '.join(NAMES)}"
            raise SettingError(f"--require '{text}': there is no figure '{name}'{hint}")
        if part and name not in ("iou", *_OF_SAFETY, *_OF_SIGNALS):
            raise SettingError(f"--require '{text}': {name} is not measured by class")
        if form[4] and name not in _IN_PER_CENT:
            raise SettingError(
                f"--require '{text}': {name} is no percentage; write its limit as a plain number"
            )
        if name in (*_SHARES, "ap") and 0 < float(form[3]) < 1:
            _log.warning(f"--require '{text}': {name} is in per cent, so this asks for under 1%")
        return cls(text.strip(), name, part or "novelty" * (name in _OF_SIGNALS), form[2], float(form[3]))

    @property
    def needs_labels(self) -> bool:
        return self.name not in (*_OF_STREAM, *OF_DRIVING)

    def check(
        self, classes: Classes, safe: Sequence[int], scorers: Sequence[str], labels: list[Grouping]
    ) -> None:
        """Refuse what cannot be measured on sources with these ``labels``."""
        if not self.needs_labels:
            return
        problems = [self._problem(classes, safe, scorers, grouping) for grouping in labels]
        if all(problems):
            why = problems[0] if problems else "no source has labels; see --labels and --label-topic"
            raise SettingError(f"--require '{self.text}' cannot be measured: {why}")
        # One source whose false claims never count would flatter the sum of all.
        if self.name in _OF_CLASSES and any(g.voided and not g.scores_classes(len(classes)) for g in labels):
            raise SettingError(f"--require '{self.text}' cannot be measured: a source has only one class")

    def _problem(
        self, classes: Classes, safe: Sequence[int], scorers: Sequence[str], grouping: Grouping
    ) -> str:
        if self.name in _OF_SIGNALS:
            if self.part not in _SIGNALS:
                return f"the signals are {', '.join(_SIGNALS)}"
            if self.part == "novelty" and self.part not in scorers:
                return "the bundle has no novelty; 'dbnn fit' adds it"
            return "" if grouping.has_obstacles(len(classes)) else "it needs --label-classes obstacles"
        if self.name in _OF_CLASSES:
            if not grouping.scores_classes(len(classes)):
                return "the labels have only one class, so its false claims would never count"
            ids, kind = list(grouping.groups.keys() - {len(classes)}), "labelled"
        elif not safe:
            return "no class is safe; pass --set safe_classes=A,B"
        else:
            of_safe = self.name == "false_alarm"
            ids, kind = grouping.safe_and_unsafe(safe)[not of_safe], "safe" if of_safe else "unsafe"
        names = [grouping.titles.get(i, (*classes.names, "obstacle")[i]).lower() for i in ids]
        if self.part and self.part not in names:
            return f"'{self.part}' is none of the {kind} classes ({', '.join(names)})"
        return "" if names else f"no label stands for {kind} classes alone"

    def judge(self, metrics: Metrics) -> Verdict:
        """On the first method."""
        method, row = next(iter(metrics["methods"].items()))
        verdict: Verdict = {"requirement": self.text, "method": method, "value": None, "met": False}
        if self.name in OF_DRIVING and (lacks := self._driving_lacks(metrics)):
            return {**verdict, "why": "; ".join(lacks)}
        refused = sum(source["refused_frames"] for source in metrics["sources"])
        value = self._value({**row, **(metrics["driving"] or {}), "refused_frames": refused})
        if value is None and self.name in _OF_SAFETY and not self.part:
            why = "the labels show nothing that this could be wrong about; sky does not count"
            return {**verdict, "why": why}
        met = value is not None and _COMPARISONS[self.comparison](value, self.limit)
        return {**verdict, "value": value, "met": met}

    def _driving_lacks(self, metrics: Metrics) -> list[str]:
        """Every recording must give the figure. A folder with labels is there for other requirements."""
        drives = metrics["driving"]["sources"] if metrics["driving"] else {}
        lacks = [f"{name}: {s['lacks'][self.name]}" for name, s in drives.items() if self.name in s["lacks"]]
        return lacks + [
            f"{source['source']}: it has no TF with CameraInfo"
            for source in metrics["sources"]
            if source["source"] not in drives and (source["iou"] is None or not drives)
        ]

    def _value(self, row: dict[str, Any]) -> float | None:
        if self.name in _OF_CLASSES and sum(iou is not None for iou in row.get("class_iou", {}).values()) < 2:
            return None
        if not self.part:
            return row.get("iou" if self.name == "miou" else self.name)
        table = (
            "class_iou" if self.name == "iou" else "class_safety" if self.name in _OF_SAFETY else "signals"
        )
        parts = {key.lower(): value for key, value in row.get(table, {}).items()}
        found = parts.get(self.part, parts.get(OBSTACLE) if self.part == "obstacle" else None)
        return found[self.name] if isinstance(found, dict) else found


def one_sided(requirements: Sequence[Requirement]) -> list[str]:
    """A warning if a useless model could meet them all."""
    names = {requirement.name for requirement in requirements}
    useless = [habit for habit, exposing in _USELESS.items() if not names & exposing]
    if not (names and useless):
        return []
    cure = "Require missed_hazard with false_alarm, or missed_obstacles with needless_braking."
    return [f"A model that {' or that '.join(useless)} could pass this gate. {cure}"]


def no_worse(comparison: Comparison) -> Verdict:
    worse = [name for name, figure in comparison["figures"].items() if figure["verdict"] == "worse"]
    why = f"{' and '.join(worse)} got worse" if worse else "no figure is surely worse"
    if not any(figure["interval"] for figure in comparison["figures"].values()):
        why = "the recording is too short to show any change"
    requirement, method = f"no worse than {comparison['bundle']['path']}", comparison["method"]
    return {"requirement": requirement, "method": method, "value": None, "met": not worse, "why": why}


def verdict_line(verdict: Verdict) -> str:
    word = "PASS" if verdict["met"] else "FAIL"
    if "why" in verdict:
        return f"{word}  {verdict['requirement']}: {verdict['why']}"
    if verdict["value"] is None:
        return f"NOT MEASURED  {verdict['requirement']}: these frames do not determine it"
    return f"{word}  {verdict['requirement']}: {verdict['method']} has {verdict['value']:.4g}"
