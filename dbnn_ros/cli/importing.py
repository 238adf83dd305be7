"""``import``: making a bundle of a user's own model."""

from __future__ import annotations

import argparse
import ast
from fractions import Fraction
from inspect import signature
from pathlib import Path
from typing import Any

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser

_PREVIEW_FRAMES = 4


def _fraction(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"'{text}' is no number or fraction, such as 1 or 1/255") from None


def _argument(text: str) -> tuple[str, Any]:
    """A Python literal, or else text."""
    name, value = common.pair(text)
    try:
        return name, ast.literal_eval(value.capitalize() if value in ("true", "false") else value)
    except (ValueError, SyntaxError):
        return name, value


def add_import(parser: Parser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="an ONNX, TorchScript or torch.export file, file.py:Name, module:factory, "
        "or a Hugging Face name or folder",
    )
    common.add_new_bundle(parser)
    parser.add_argument("--classes", type=Path, metavar="FILE", help=common.CLASSES_HELP)
    parser.add_argument("--output", metavar="NAME", help="the name or position of one of several outputs")
    parser.add_argument(
        "--frames", metavar="SOURCE", help="check the model on a few of these, and write BUNDLE/preview.png"
    )
    code = parser.add_argument_group("models in Python")
    code.add_argument("--weights", type=Path, metavar="FILE", help="safetensors, or a PyTorch checkpoint")
    code.add_argument("--weights-key", metavar="KEY", help="which of its sets of weights, such as ema")
    code.add_argument(
        "--arg",
        type=_argument,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for the constructor; may repeat",
    )
    code.add_argument(
        "--as-graph", action="store_true", help="store it so that the robot needs none of its code"
    )
    group = parser.add_argument_group("the input, which is (byte x scale - mean) / std")
    group.add_argument(
        "--size", type=common.size, metavar="WxH", help="by default the model's own, or 480x360"
    )
    group.add_argument(
        "--scale", type=_fraction, help="by default 1/255; if it is given, mean and std default to 0 and 1"
    )
    for name in ("mean", "std"):
        group.add_argument(
            f"--{name}",
            type=float,
            nargs="+",
            metavar="X",
            help="one number, or three in the model's channel order; by default ImageNet's",
        )
    group.add_argument("--channels", type=str.lower, choices=("rgb", "bgr", "grey"))
    group.add_argument(
        "--layout", type=str.lower, choices=("nchw", "nhwc"), help="by default the model's own"
    )
    common.add_source_options(parser)


def import_(arguments: Arguments) -> None:
    """Wrap your own trained model as a bundle."""
    from dbnn_ros.cli.describe import describe
    from dbnn_ros.data.class_list import read_classes
    from dbnn_ros.data.recordings.feed import spread_over
    from dbnn_ros.data.recordings.opening import open_source
    from dbnn_ros.images.pictures import encode
    from dbnn_ros.importers.preview import preview
    from dbnn_ros.importers.wrap import import_model
    from dbnn_ros.io.model import load_model
    from dbnn_ros.util.atomic import write_atomically

    a = arguments
    options = {name: value for name, value in vars(a).items() if name in signature(import_model).parameters}
    classes = read_classes(a.classes) if a.classes else None
    sources = [open_source(a.frames, common.source_options(a))] if a.frames else []
    frames = list(spread_over(sources, _PREVIEW_FRAMES)) if sources else []
    options.update(classes=classes, arguments=dict(a.arg), frames=frames)
    bundle = import_model(**options)
    print(describe(bundle))
    if frames:
        write_atomically(a.out / "preview.png", encode(preview(load_model(bundle), frames), ".png"))
        print(f"{'Preview:':15}{a.out / 'preview.png'}")
