"""A data mix: the YAML file that lists training sources, each with its share and its own labels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.data.recordings.schemes import BUILT_IN
from dbnn_ros.util.errors import SourceError, did_you_mean
from dbnn_ros.util.text import read_text

_KEYS = ("source", "share", "labels", "label_classes", "map", "topic", "label_topic")


@dataclass(frozen=True)
class MixEntry:
    """``share`` is the percentage of the crops that come from ``source``."""

    source: str
    options: SourceOptions
    share: float | None = None


def read_mix(path: Path, root: Path | None, options: SourceOptions) -> list[MixEntry]:
    """Paths start at ``root``, or beside the file. ``options`` holds what an entry leaves unsaid."""
    try:
        entries = yaml.load(read_text(path), yaml.BaseLoader)  # Every value stays text, as on a command line.
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("it must be a list of entries such as '- {source: drive, share: 30}'")
        return [_entry(entry, root or path.parent, options) for entry in entries]
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise SourceError(f"cannot use the mix {path}: {error}") from error


def _entry(entry: dict[str, Any], root: Path, options: SourceOptions) -> MixEntry:
    for key, value in entry.items():
        if key not in _KEYS:
            raise ValueError(f"an entry has no key '{key}'{did_you_mean(key, _KEYS)}")
        if not isinstance(value, dict if key == "map" else str):
            raise ValueError(f"'{key}' must be {'LABEL: CLASS pairs' if key == 'map' else 'a single value'}")
    if "source" not in entry:
        raise ValueError("an entry lacks its 'source'")
    given: dict[str, Any] = {key: entry[key] for key in ("topic", "label_topic") if key in entry}
    for key in entry.keys() & {"labels", "label_classes"}:
        given[key] = root / Path(entry[key]).expanduser()
    if entry.get("label_classes", "").lower() in BUILT_IN:
        given["label_classes"] = Path(entry["label_classes"])
    if "map" in entry:
        given["renames"] = {k: v if isinstance(v, str) else ",".join(v) for k, v in entry["map"].items()}
    share = float(entry["share"].removesuffix("%")) if "share" in entry else None
    if share is not None and not 0 < share <= 100:
        raise ValueError(f"the share of {entry['source']} must be a percentage above 0, not {entry['share']}")
    return MixEntry(str(root / Path(entry["source"]).expanduser()), replace(options, **given), share)


def frame_weights(counts: Sequence[int], shares: Sequence[float | None]) -> list[float]:
    """A weight for each frame of sources with these ``counts``, or none if no source has a share.

    Sources without a share divide what the others leave of 100, by their counts.
    """
    if not any(shares):
        return []
    left = 100 - sum(share or 0 for share in shares)
    others = sum(count for count, share in zip(counts, shares, strict=True) if not share)
    if others and left <= 0:
        raise SourceError(f"the shares add up to {100 - left:g}%, which leaves nothing for the other sources")
    return [
        share / count if share else left / others
        for count, share in zip(counts, shares, strict=True)
        for _ in range(count)
    ]
