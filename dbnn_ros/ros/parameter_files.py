"""Reads ROS parameter files, to see what ROS will take from them and what it will ignore without a word."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

_WILDCARDS = {"**": r"(/\w+)*", "*": r"/\w+"}


def ignored_files(arguments: Sequence[str], node: str, ours: Collection[str]) -> Iterator[str]:
    """A warning for each file that has parameters of ``ours`` only under names other than ``node``."""
    for flag, name in pairwise(arguments):
        if flag != "--params-file":
            continue
        try:
            sections = _read(Path(name))
        except (OSError, yaml.YAMLError):  # ROS has read it, and would have said so itself.
            continue
        known = {key: [name in ours for name in values] for key, values in sections.items()}
        if any(_matches(key, node) and any(found) for key, found in known.items()):
            continue
        for key, found in known.items():
            if not _matches(key, node) and ("dbnn" in key or sum(found) > len(found) / 2):
                yield (
                    f"{name} has no effect: it is for '{key}', and this node is {node}; use '/**' as its key"
                )


def node_parameters(path: Path, node: str) -> dict[str, Any]:
    """What a file sets for ``node``, with every value as text."""
    return {k: v for key, values in _read(path).items() if _matches(key, node) for k, v in values.items()}


def _read(path: Path) -> dict[str, dict[str, Any]]:
    return dict(_sections(yaml.load(path.read_bytes(), yaml.BaseLoader)))


def _sections(tree: Any, key: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, branch in tree.items() if isinstance(tree, dict) else ():
        if name == "ros__parameters" and isinstance(branch, dict):
            yield key, branch
        else:
            yield from _sections(branch, f"{key}/{name}" if key else name)


def _matches(key: str, node: str) -> bool:
    parts = (_WILDCARDS.get(part, re.escape(f"/{part}")) for part in key.split("/") if part)
    return bool(re.fullmatch("".join(parts), node))
