"""Matches the classes of some labels to a model's, one or several to one or several."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dbnn_ros.data.recordings.schemes import Scheme
from dbnn_ros.util.classes import ANOMALY, VOID, Classes
from dbnn_ros.util.errors import SettingError, SourceError, did_you_mean

_VOID_NAMES = {"void", "unlabelled", "unlabeled", "ignore"}
_REST, _REST_NAMES = "*", {"other", "background"}
"""Every class that no other label stands for, and the labels that mean this unless the model has them."""


@dataclass(frozen=True)
class Grouping:
    """The sets of a model's classes that some labels cannot tell apart. Each is scored as one class.

    ``groups`` has every set that a label stands for, under the id that the labels are read as. An object of
    no class has the id after the last class. ``titles`` names the sets of several classes. ``voided`` lists
    the labels that the user left out.
    """

    groups: Mapping[int, tuple[int, ...]]
    titles: Mapping[int, str]
    voided: tuple[str, ...] = ()

    @classmethod
    def plain(cls, classes: int) -> Grouping:
        return cls({index: (index,) for index in range(classes)}, {})

    def has_obstacles(self, classes: int) -> bool:
        return classes in self.groups

    def scores_classes(self, classes: int) -> bool:
        """With fewer than two labelled classes, a wrong claim of the one that is labelled never counts."""
        return len(self.groups.keys() - {classes}) > 1

    def safe_and_unsafe(self, safe: Sequence[int]) -> tuple[list[int], list[int]]:
        """Label ids. A set that holds classes of both kinds is in neither list."""
        return (
            [index for index, group in self.groups.items() if set(group) <= set(safe)],
            [index for index, group in self.groups.items() if safe and set(group).isdisjoint(safe)],
        )


class LabelSets:
    """Gives training one id for each set of classes that a label stands for, across all of its sources.

    A single class keeps its own id. Unlike the groups that are scored, these sets may overlap.
    """

    def __init__(self, classes: int) -> None:
        self._classes = classes
        self.members: list[tuple[int, ...]] = [(index,) for index in range(classes)]

    def id_of(self, group: Sequence[int]) -> int:
        members = tuple(sorted(group))
        if members == (self._classes,):
            return ANOMALY
        if not members:
            return VOID
        if members not in self.members:
            if len(self.members) == ANOMALY:
                raise SourceError(f"the labels stand for more than {ANOMALY} classes and sets of classes")
            self.members.append(members)
        return self.members.index(members)


def label_classes(classes: Classes, scheme: Scheme, renames: Mapping[str, str]) -> dict[str, tuple[int, ...]]:
    """The classes that each label, in lower case, stands for."""
    names = list(dict.fromkeys(name.lower() for name in scheme.names if name))
    asked = _by_label(renames, names)
    sets = {
        name: _asked_for(asked[name], classes) if name in asked else _by_name(name, classes, scheme)
        for name in names
    }
    named = {index for group in sets.values() for index in group or ()}
    rest = tuple(index for index in range(len(classes)) if index not in named)
    for name, given in sets.items():
        if given is None and not rest:
            raise SourceError(f"no class is left for the label '{name}'; pass --map '{name}=void'")
    return {name: rest if given is None else given for name, given in sets.items()}


def match(classes: Classes, scheme: Scheme, renames: Mapping[str, str]) -> tuple[dict[str, int], Grouping]:
    """The id as which each label, in lower case, is scored."""
    sets = label_classes(classes, scheme, renames)
    groups: dict[int, tuple[int, ...]] = {}
    owners: dict[int, str] = {}
    ids: dict[str, int] = {}
    for name, group in sets.items():
        for index in group:
            other = owners.setdefault(index, name)
            if other != name and set(groups[ids[other]]) != set(group):
                raise SourceError(
                    f"--map: the labels '{other}' and '{name}' both take the class "
                    f"'{classes.mask_names[index]}'; give them the same classes, or none in common"
                )
        ids[name] = ids.get(owners[group[0]], group[0]) if group else VOID
        if group:
            groups.setdefault(ids[name], group)
    titles = {index: owners[index] for index, group in groups.items() if len(group) > 1}
    asked = _by_label(renames, list(sets))
    voided = tuple(name for name in asked if ids[name] == VOID and name not in _VOID_NAMES)
    return ids, Grouping(groups, titles, voided)


def _by_label(renames: Mapping[str, str], names: list[str]) -> dict[str, str]:
    asked = {}
    for key, target in renames.items():
        for name in [key.lower()] if key.lower() in names else map(str.strip, key.lower().split(",")):
            if name not in names:
                raise SourceError(f"--map: the labels have no class '{name}'{did_you_mean(name, names)}")
            asked[name] = target.strip()
    return asked


def _asked_for(target: str, classes: Classes) -> tuple[int, ...] | None:
    """Class ids: none for void, and None for the rest."""
    if (found := classes.find(target)) is not None:
        return (found,)
    if target.lower() in _VOID_NAMES:
        return ()
    if target == _REST:
        return None
    if target.lower() == classes.mask_names[-1]:
        return (len(classes),)
    listed, negated = re.subn(r"(?i)^not[:\s]\s*", "", target)
    try:
        chosen = classes.ids(listed.split(","), "--map")
    except SettingError as error:
        raise SourceError(str(error)) from error
    group = [index for index in range(len(classes)) if index not in chosen] if negated else chosen
    if not group:
        raise SourceError(f"--map: '{target}' leaves no class")
    return tuple(dict.fromkeys(group))


def _by_name(name: str, classes: Classes, scheme: Scheme) -> tuple[int, ...] | None:
    labels = set(map(str.lower, scheme.names))
    own = classes.find(name)
    # A class that has a label of its own joins another label only where that has nothing else.
    members = [m for m in scheme.members.get(name, ()) if own is None or m not in labels]
    found = [index for index in (own, *map(classes.find, members)) if index is not None]
    if found:
        return tuple(dict.fromkeys(found))
    if "unknown" in members:
        return (len(classes),)
    if name in _VOID_NAMES:
        return ()
    if name in _REST_NAMES:
        return None
    raise SourceError(
        f"the labels' class '{name}' is none of the model's ({', '.join(classes.names)}); pass "
        f"--map '{name}=CLASS', or '{name}=not:CLASS' for anything but that class, or '{name}=void'"
    )
