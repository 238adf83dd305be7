"""Reads off what outside programs can rely on. It ran on each release to make ``data/released``."""

import argparse
import inspect
import json
from dataclasses import asdict

import numpy as np
from PIL import Image

import dbnn_ros
from dbnn_ros.cli import make_parser
from dbnn_ros.io.model import load_model
from dbnn_ros.posterior.sources import Ensemble
from dbnn_ros.settings import PRESETS, NodeSettings, Settings
from dbnn_ros.settings.geometry import GeometrySettings

STAGES = {
    "imported": ("dnn", "du"),
    "fitted": ("dbnn", "mu"),
    "calibrated": ("dbnn", "dbnn-paper", "du", "ema", "mu", "dnn"),
    "sampled": ("dbnn",),
}
MAPS = ("confidence", "epistemic", "support", "hazard", "labels", "mask")
PLAIN = ["--backend", "torch", "--device", "cpu", "--set", "samples=4"]
EVALUATE = ["evaluate", "a", "b", "--methods", "dbnn", "--out", "scored", *PLAIN]
TRAIN = ["train", "a", "b", "--from-scratch", "--width", "4", "--size", "128x96", "--crop", "64"]
TRAIN += ["--device", "cpu", "--steps", "4", "--check-every", "2", "--augment", "light", "--out", "trained"]


STAGES_0_2 = {
    "0.2/novelty": ("dbnn", "du", "mu", "dnn"),
    "0.2/graph": ("dbnn", "dnn"),
    "0.2/budget": ("dbnn",),
}


def results(folder, stage, method, maps=MAPS, **settings):
    """Every eighth pixel of the maps, for each frame of the drive ``a``."""
    options = {"backend": "torch", "device": "cpu", "samples": 4, **settings}
    segmenter = dbnn_ros.Segmenter.load(folder / stage, method=method, **options)
    frames = [np.asarray(Image.open(path)) for path in sorted((folder / "a/images").iterdir())]
    steps = [segmenter.step(rgb, index / 15) for index, rgb in enumerate(frames)]
    return np.float32([[getattr(p, name)[4::8, 4::8] for name in maps] for p in steps])


def _call(function):
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in parameters]


def calls():
    """Every public callable with its parameters, and every other public attribute with none."""
    found = {"load_model": _call(load_model), "Ensemble": _call(Ensemble)}
    for name in dbnn_ros.__all__:
        thing = getattr(dbnn_ros, name)
        is_error = inspect.isclass(thing) and issubclass(thing, Exception)
        found[name] = [] if is_error else _call(thing)
        for member, value in inspect.getmembers(thing) if inspect.isclass(thing) and not is_error else ():
            if not member.startswith("_"):
                found[f"{name}.{member}"] = _call(value) if callable(value) else []
    return found


def options():
    """Each command's flags and positional arguments, with their choices."""
    commands = next(a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {flag}": sorted(action.choices or ())
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings or [action.metavar]
    }


def parameters():
    return json.loads(
        json.dumps(
            asdict(NodeSettings()) | asdict(Settings()) | asdict(GeometrySettings()) | {"presets": PRESETS}
        )
    )


def keys(data, prefix=""):
    """The paths of the keys in JSON data, with the items of a list taken together."""
    if isinstance(data, list):
        return {path for item in data for path in keys(item, prefix)}
    if not isinstance(data, dict):
        return set()
    return {path for key, value in data.items() for path in (prefix + key, *keys(value, f"{prefix}{key}/"))}


def interfaces(r):
    """The topics and services of the node under a test rig, with their types."""
    node, place = r.node, ("dbnn", r.namespace)
    listings = {
        "publishes": node.get_publisher_names_and_types_by_node,
        "subscribes": node.get_subscriber_names_and_types_by_node,
        "serves": node.get_service_names_and_types_by_node,
    }
    return {
        f"{verb} {name.removeprefix(r.namespace)} {types[0]}"
        for verb, listing in listings.items()
        for name, types in listing(*place)
        if name.startswith(r.namespace) and "type_description" not in name
    }
