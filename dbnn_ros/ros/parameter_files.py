"""Reads ROS parameter files, to see what ROS will take from them and what it will ignore without a word."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from dbnn_ros.util.errors import SettingError, did_you_mean
from dbnn_ros.util.text import read_parameter_text

_UNREADABLE = (OSError, ValueError, RecursionError, yaml.YAMLError)
_WILDCARDS = {"**": r"(/\w+)*", "*": r"/\w+"}


def ignored_files(arguments: Sequence[str], node: str, ours: Collection[str]) -> Iterator[str]:
    """A warning for each file that has parameters of ``ours`` only under names other than ``node``."""
    for flag, name in pairwise(arguments):
        if flag != "--params-file":
            continue
        try:
            sections = _read(Path(name))
        except _UNREADABLE:  # ROS has read it, and would have said so itself.
            continue
        if any(_matches(key, node) and values.keys() & set(ours) for key, values in sections.items()):
            continue
        for key, values in sections.items():
            if not _matches(key, node) and _seems_ours(key, values, ours):
                cure = "use '/**' as its key"
                yield f"{name} has no effect: it is for '{key}', and this node is {node}; {cure}"


def node_parameters(path: Path, node: str) -> dict[str, Any]:
    """What a file sets for ``node``, with every value as text."""
    return {k: v for key, values in _read(path).items() if _matches(key, node) for k, v in values.items()}


def dbnn_parameters(path: Path, ours: Collection[str]) -> dict[str, Any]:
    """What a file sets for the one node in it that has parameters of ``ours``, whatever that is called."""
    try:
        sections = _read(path)
    except _UNREADABLE as error:
        raise SettingError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
    named = [key for key, values in sections.items() if "*" not in key and _seems_ours(key, values, ours)]
    if len(named) > 1:
        raise SettingError(f"{path} has parameters for {' and '.join(named)}; give a file for one node")
    found = node_parameters(path, "/" + (named[0] if named else "dbnn").lstrip("/"))
    if not found.keys() & set(ours):
        raise SettingError(f"{path} has none of the node's parameters under a ros__parameters key")
    for name, value in found.items():
        if isinstance(value, dict) or name.partition(".")[2] in ours:
            raise SettingError(
                f"{path} has settings of one camera among several ({name}); give those with --set"
            )
        if name not in ours and name != "use_sim_time" and (hint := did_you_mean(name, ours)):
            raise SettingError(f"{path}: there is no setting '{name}'{hint}")
    return found


def _seems_ours(key: str, values: Collection[str], ours: Collection[str]) -> bool:
    return "dbnn" in key or sum(name in ours for name in values) > len(values) / 2


def _read(path: Path) -> dict[str, dict[str, Any]]:
    return dict(_sections(yaml.load(read_parameter_text(path), yaml.BaseLoader)))


def _sections(tree: Any, key: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for name, branch in tree.items() if isinstance(tree, dict) else ():
        if name == "ros__parameters" and isinstance(branch, dict):
            yield key, branch
        else:
            yield from _sections(branch, f"{key}/{name}" if key else name)


def _matches(key: str, node: str) -> bool:
    parts = (_WILDCARDS.get(part, re.escape(f"/{part}")) for part in key.split("/") if part)
    return bool(re.fullmatch("".join(parts), node))
