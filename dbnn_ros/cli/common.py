"""Options that several commands have."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbnn_ros.settings import PRESETS, NodeSettings, Settings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.util.errors import SettingError, did_you_mean

if TYPE_CHECKING:
    from dbnn_ros.data.recordings.options import SourceOptions
    from dbnn_ros.util.classes import Classes

Parser = argparse.ArgumentParser
Arguments = argparse.Namespace

SOURCE_HELP = (
    "a bag, video, image folder, data set split, /dev/videoN or 'rendered'; "
    "append @30:70 for those frames only"
)
BUNDLE_HELP = "the model: a bundle's folder, or default, large or indoor"
CLASSES_HELP = "one name a line, in the order of the ids; 'name R G B' sets a colour"
NOT_MET = 3
"""The exit status when a requirement or a check fails. An error is 1, and a wrong option 2."""
_OWN_FLAGS = ("method", "backend", "device", "seed", "threads")
_SETTABLE = Settings.rules() | GeometrySettings.rules()


def number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = float(text)
            if low <= value <= high and value == kind(value) and math.isfinite(value):
                return kind(value)
        except (ValueError, OverflowError):
            pass
        limits = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        noun = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"'{text}' is not a {noun} {limits}")

    return parse


def size(text: str) -> tuple[int, int]:
    sides = text.lower().replace("×", "x").split("x")
    if len(sides) != 2 or not all(side.isdigit() and 32 <= int(side) <= 8192 for side in sides):
        raise argparse.ArgumentTypeError(f"'{text}' is not WIDTHxHEIGHT with sides from 32 to 8192")
    return int(sides[0]), int(sides[1])


def names(known: Collection[str]) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        chosen = tuple(dict.fromkeys(name.strip().lower() for name in text.split(",")))
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(
                    f"'{name}' is none of {', '.join(known)}{did_you_mean(name, known)}"
                )
        return chosen

    return parse


def pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    return key.strip(), value.strip()


def add_set(parser: Any, meaning: str) -> None:
    parser.add_argument("--set", type=pair, action="append", default=[], metavar="NAME=VALUE", help=meaning)


def add_new_bundle(parser: Parser, metavar: str = "BUNDLE") -> None:
    parser.add_argument("--out", type=Path, required=True, metavar=metavar)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing bundle")


def add_params(parser: Any) -> None:
    parser.add_argument(
        "--params", type=Path, metavar="FILE", help="the node's parameter file; other options come first"
    )


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def add_device(parser: Parser) -> None:
    for name in ("device", "threads"):
        rule = Settings.rules()[name]
        parser.add_argument(f"--{name}", default=rule.default, help=rule.meaning)


def add_settings(parser: Parser, *, bundle: bool = True, method: bool = True) -> None:
    group = parser.add_argument_group("model")
    if bundle:
        group.add_argument("--bundle", type=Path, help=BUNDLE_HELP)
    group.add_argument("--preset", type=str.lower, choices=list(PRESETS))
    for name in _OWN_FLAGS if method else _OWN_FLAGS[1:]:
        rule = Settings.rules()[name]
        group.add_argument(
            f"--{name}", help=rule.meaning + (f" One of {rule.allowed}." if rule.choices else "")
        )
    add_params(group)
    add_set(group, "any other setting; may repeat")


def _from_file(arguments: Arguments) -> dict[str, Any]:
    path = getattr(arguments, "params", None)
    if not path:
        return {}
    from dbnn_ros.ros.parameter_files import dbnn_parameters

    return dbnn_parameters(path.expanduser(), _SETTABLE | NodeSettings.rules())


def bundle(arguments: Arguments) -> Path | None:
    named = arguments.bundle or _from_file(arguments).get("bundle")
    return Path(named) if named else None


def given(arguments: Arguments, names: Iterable[str]) -> dict[str, Any]:
    """Those of these options that have a value."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def settings(arguments: Arguments) -> Settings:
    for name in dict(arguments.set).keys() - _SETTABLE.keys():
        raise SettingError(f"there is no setting '{name}'{did_you_mean(name, _SETTABLE)}")
    values = _from_file(arguments) | dict(arguments.set) | given(arguments, (*_OWN_FLAGS, "preset"))
    return Settings.create(values.get("preset"), **{k: v for k, v in values.items() if k in Settings.rules()})


def geometry(arguments: Arguments) -> dict[str, Any]:
    """The geometry's settings that were given, checked."""
    values = _from_file(arguments) | dict(arguments.set)
    own = {name: value for name, value in values.items() if name in GeometrySettings.rules()}
    checked = GeometrySettings(**own)
    return {name: getattr(checked, name) for name in own}


def add_ranging_option(parser: Parser) -> None:
    parser.add_argument(
        "--ranging-topic",
        metavar="TOPIC",
        help="a bag's depth, point cloud or laser scan, several as A,B, or none; by default, those that "
        "it has",
    )


def add_source_options(parser: Parser, *, labels: bool = False) -> None:
    group = parser.add_argument_group("reading the source")
    group.add_argument("--topic", help="the camera's topic, if a bag has several")
    group.add_argument("--rate", type=number(float, 1e-3), help="frames a second of a folder or video")
    group.add_argument(
        "--bit-depth", type=number(int, 8, 16), default=16, help="bits in use in 16-bit images"
    )
    if labels:
        group.add_argument("--labels", type=Path, metavar="DIR", help="label PNGs, named like the images")
        group.add_argument("--label-topic", metavar="TOPIC", help="a bag's labels, matched by header stamp")
        group.add_argument(
            "--label-classes",
            type=Path,
            metavar="FILE",
            help="the labels' own classes, matched to the model's by name: a class file, or camvid, "
            "cityscapes, cityscapes-train, drivable or obstacles",
        )
        group.add_argument(
            "--map",
            type=pair,
            action="append",
            default=[],
            metavar="LABEL=CLASS",
            help="score labels A,B as the classes C,D, as not:C,D, as * (the rest), unknown or void; may "
            "repeat",
        )


def add_fleet(
    parser: Parser, title: str = "many sources (each is one task; a rerun keeps what is finished)"
) -> None:
    group = parser.add_argument_group(title)
    group.add_argument("--workers", type=number(int, 1), default=1, help="local processes")
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="a Dask scheduler whose workers see the same paths"
    )


def source_options(arguments: Arguments, classes: Classes | None = None) -> SourceOptions:
    """With ``classes``, labels are read too."""
    from dbnn_ros.data.recordings.options import SourceOptions

    a = arguments
    options = SourceOptions(a.topic, a.rate, a.bit_depth, ranging_topic=getattr(a, "ranging_topic", None))
    if classes is None:
        return options
    labels = given(a, ("labels", "label_topic", "label_classes"))
    return replace(options, classes=classes, renames=dict(a.map), **labels)
