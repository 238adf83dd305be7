"""Whether enough of what the user gave was scored for a gate to pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dbnn_ros.evaluation.records import SourceResult, Verdict
from dbnn_ros.evaluation.requirements import Requirement

_MOST_UNSCORED = 20
"""Per cent of a source's frames, or of its labels."""


def gaps(part: SourceResult, requirements: Sequence[Requirement], method: str) -> Iterator[Verdict]:
    """A failed verdict for each way in which too much of this source was left out."""
    requirement = f"{part['source']} is scored"
    for why in _reasons(part, requirements, method):
        yield {"requirement": requirement, "method": method, "value": None, "met": False, "why": why}


def _reasons(part: SourceResult, requirements: Sequence[Requirement], method: str) -> Iterator[str]:
    if method not in part["tallies"]:
        yield "it holds a node's results and no camera, so this bundle was not run on it"
        return
    sums = part["tallies"][method]["sums"]
    frames, labelled = int(sums.get("frames", 0)), int(sums.get("labelled", 0))
    refused, untrusted = part["refused_frames"], int(sums.get("untrusted", 0))
    if 100 * (refused + untrusted) > _MOST_UNSCORED * (frames + refused):
        yield (
            f"of {frames + refused} frames, {refused} cannot be read and {untrusted} are covered, "
            "frozen or failed"
        )
    unmatched, need_labels = part["unscored_labels"], [r.needs_labels for r in requirements]
    if any(need_labels) and 100 * unmatched > _MOST_UNSCORED * (labelled + unmatched):
        yield f"{unmatched} of {labelled + unmatched} labels have no readable frame of their name or stamp"
    if not labelled and requirements and all(need_labels):
        yield "it has no labels, which every requirement needs"
