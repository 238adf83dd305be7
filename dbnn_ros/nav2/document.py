"""A robot's Nav2 parameter file, read and changed with its comments and its layout kept."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import RoundTripConstructor

from dbnn_ros.util.errors import SettingError
from dbnn_ros.util.text import read_parameter_text

_REQUIRED: Any = object()
PLACEHOLDER = re.compile(r"<[^<>]+>|\$\([^()]+\)|\$\{[^{}]+\}")
"""What a launch file fills in."""


class _LastKeyWins(RoundTripConstructor):
    """As in the PyYAML of Nav2's launch files."""

    def check_mapping_key(self, *_: Any) -> bool:
        return True


@dataclass(frozen=True)
class Section:
    """One node's parameters. ``path`` is its key in the file, and a parameter's name has dots, as in ROS.

    ``shared`` holds those under a wildcard, which count where the node has none of its own.
    """

    file: Path
    path: str
    values: Any
    shared: tuple[Any, ...] = ()

    def error(self, name: str, problem: str) -> SettingError:
        return SettingError(f"{self.file}: {self.path}.ros__parameters.{name} {problem}")

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        for values in (self.values, *self.shared):
            for full, holder, key in _entries(values):
                if full == name and holder[key] is not None:
                    return holder[key]
        if default is _REQUIRED:
            raise self.error(name, "is missing")
        return default

    def number(self, name: str, default: Any = _REQUIRED, index: int | None = None) -> float:
        value = self.get(name, default)
        if index is not None and isinstance(value, list) and len(value) > index:
            value = value[index]
        if isinstance(value, bool) or not isinstance(value, (int, float)) or not math.isfinite(value):
            raise self.error(name, f"must be a number, not {value!r}")
        return float(value)

    def names(self, name: str, default: Any = _REQUIRED) -> list[str]:
        value = self.get(name, default)
        if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
            raise self.error(name, f"must be a list of names, not {value!r}")
        return [str(item) for item in value]

    def _find(self, name: str) -> tuple[Any, str] | None:
        """The mapping that holds the parameter, and its key there. ROS lets a key have dots of its own."""
        return next(((holder, key) for full, holder, key in _entries(self.values) if full == name), None)

    def set(self, name: str, value: Any) -> None:
        """A new parameter goes under its parent, if the file has that as a mapping."""
        parent, _, last = name.rpartition(".")
        above = self._find(parent)
        group = above[0][above[1]] if above else None
        holder, key = self._find(name) or ((group, last) if isinstance(group, dict) else (self.values, name))
        holder[key] = value

    def enlist(self, name: str, item: str, place: int | None = None) -> None:
        """Add to a list of names, unless it is there."""
        if item not in (present := self.names(name, [])):
            if not (present and self._find(name)):
                self.set(name, present)
            self.get(name).insert(len(present) if place is None else place, item)


def _entries(values: Any, prefix: str = "") -> Iterator[tuple[str, Any, str]]:
    for key, value in values.items():
        yield f"{prefix}{key}", values, key
        if isinstance(value, dict):
            yield from _entries(value, f"{prefix}{key}.")


class Nav2File:
    def __init__(self, path: Path) -> None:
        self.path, self._yaml = path, YAML()
        self._yaml.Constructor = _LastKeyWins
        self._yaml.preserve_quotes, self._yaml.width = True, 4096
        self._yaml.indent(mapping=2, sequence=4, offset=2)
        try:
            text = read_parameter_text(path)
            if any(type(event).__name__ == "AliasEvent" for event in YAML().parse(text)):
                raise ValueError("it has a YAML alias, which ROS does not read")
            self._tree = self._yaml.load(text)
        except (OSError, ValueError, YAMLError, RecursionError) as error:
            raise SettingError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error
        self._sections = list(self._walk(self._tree, ""))

    def section(self, node: str) -> Section | None:
        """That node's, under any namespace."""
        found = [s for s in self._sections if s.path.rpartition("/")[2] == node]
        if len(found) > 1:
            raise SettingError(
                f"{self.path} has {' and '.join(s.path for s in found)}; give one robot's file"
            )
        shared = tuple(s.values for s in self._sections if s.path.rpartition("/")[2] == "**")
        return replace(found[0], shared=shared) if found else None

    def parameters(self) -> Iterator[tuple[str, Any]]:
        """Every parameter's name and value."""
        return ((name, holder[key]) for s in self._sections for name, holder, key in _entries(s.values))

    def required(self, node: str) -> Section:
        if section := self.section(node):
            return section
        raise SettingError(
            f"{self.path} has no {node} with a ros__parameters key; is it Nav2's parameter file?"
        )

    def _walk(self, tree: Any, path: str) -> Iterator[Section]:
        for key, branch in tree.items() if isinstance(tree, dict) else ():
            if key == "ros__parameters" and isinstance(branch, dict):
                yield Section(self.path, path, branch)
            else:
                yield from self._walk(branch, f"{path}/{key}" if path else str(key))

    def text(self) -> str:
        self._yaml.dump(self._tree, stream := io.StringIO())
        return stream.getvalue()
