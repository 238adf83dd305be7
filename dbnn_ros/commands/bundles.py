"""``import``, ``train``, ``fit``, ``calibrate``, ``sample`` and ``info``: making a bundle."""

from __future__ import annotations

from pathlib import Path

from dbnn_ros.commands import common
from dbnn_ros.commands.common import Arguments, Parser, number
from dbnn_ros.settings import Settings
from dbnn_ros.traits import METHODS

_CLASSES_HELP = "one name a line, in the order of the ids; 'name R G B' sets a colour"


def add_import(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="module:factory, or a Hugging Face name or folder")
    parser.add_argument("--out", type=Path, required=True, metavar="BUNDLE")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="safetensors, or a PyTorch checkpoint")
    parser.add_argument("--classes", type=Path, metavar="FILE", help=_CLASSES_HELP)
    parser.add_argument(
        "--size", type=common.size, metavar="WxH", help="the input size; 480x360 for a factory"
    )
    for name in ("mean", "std"):
        parser.add_argument(
            f"--{name}",
            type=float,
            nargs=3,
            metavar=("R", "G", "B"),
            help="of RGB in 0 to 1; ImageNet's for a factory",
        )
    parser.add_argument("--overwrite", action="store_true", help="replace an existing bundle")


def import_(arguments: Arguments) -> None:
    """Wrap your own trained model as a bundle."""
    from dbnn_ros.commands.describe import describe
    from dbnn_ros.files.class_list import read_classes
    from dbnn_ros.importers.wrap import import_model

    options = {name: getattr(arguments, name) for name in ("weights", "size", "mean", "std", "overwrite")}
    classes = read_classes(arguments.classes) if arguments.classes else None
    print(describe(import_model(arguments.model, arguments.out, classes=classes, **options)))


def add_train(parser: Parser) -> None:
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="labelled frames: " + common.SOURCE_HELP)
    parser.add_argument("--out", type=Path, required=True, metavar="BUNDLE")
    parser.add_argument("--classes", type=Path, metavar="FILE", help=f"{_CLASSES_HELP}; by default CamVid's")
    parser.add_argument(
        "--validate", nargs="+", default=[], metavar="SOURCE", help="frames that choose the checkpoint"
    )
    parser.add_argument(
        "--holdout", metavar="A:B,C:D", help="training frames to use for that; by default the last tenth"
    )
    parser.add_argument(
        "--architecture", type=str.lower, choices=("resnet18", "unet"), help="unet is the paper's"
    )
    parser.add_argument(
        "--from-scratch", action="store_true", help="do not start resnet18 from ImageNet weights"
    )
    parser.add_argument(
        "--width", type=number(int, 4), help="channels of the first stage; ImageNet weights need 64"
    )
    parser.add_argument("--size", type=common.size, metavar="WxH", help="the network's input size")
    parser.add_argument("--steps", type=number(int, 1))
    parser.add_argument("--batch", type=number(int, 2))
    parser.add_argument("--crop", type=number(int, 32), help="side of the training crops")
    parser.add_argument("--learning-rate", type=number(float, 1e-9, 1))
    parser.add_argument(
        "--check-every", type=number(int, 1), metavar="STEPS", help="the same command resumes from there"
    )
    parser.add_argument(
        "--rendered", type=number(int, 0), default=0, metavar="N", help="add N rendered street frames"
    )
    parser.add_argument("--seed", type=number(int, 0))
    parser.add_argument("--device", default="auto", help=Settings.rules()["device"].meaning)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing bundle")
    common.add_source_options(parser, labels=True)


def train(arguments: Arguments) -> None:
    """Train a network on labelled frames."""
    from dbnn_ros.backends.choose import choose_device
    from dbnn_ros.bundle.store import check_new_bundle
    from dbnn_ros.classes import CAMVID
    from dbnn_ros.commands.describe import describe
    from dbnn_ros.files.class_list import read_classes
    from dbnn_ros.recordings.frames import Selection
    from dbnn_ros.recordings.opening import open_source
    from dbnn_ros.training.split import rendered_frames, split
    from dbnn_ros.training.trainer import Recipe, Trainer

    check_new_bundle(arguments.out, arguments.overwrite)
    classes = read_classes(arguments.classes) if arguments.classes else CAMVID
    options = common.source_options(arguments, classes)
    given = {name: value for name in vars(Recipe()) if (value := getattr(arguments, name, None)) is not None}
    recipe = Recipe(**given, pretrained=not arguments.from_scratch)
    learn, check = split(
        [open_source(spec, options) for spec in arguments.sources],
        [open_source(spec, options) for spec in arguments.validate],
        Selection.parse(arguments.holdout) if arguments.holdout else None,
    )
    trainer = Trainer(classes, recipe, choose_device(Settings(device=arguments.device).device))
    print(describe(trainer.run(learn + rendered_frames(arguments.rendered, classes), check, arguments.out)))


def add_fit(parser: Parser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=common.SOURCE_HELP)
    parser.add_argument(
        "--frames", type=number(int, 2, 5000), help="how many to spread over the sources (100)"
    )
    parser.add_argument(
        "--layers",
        type=lambda text: tuple(text.split(",")),
        metavar="A,B*",
        help="modules to fit; by default all",
    )
    parser.add_argument("--rank", type=number(int, 1, 8192), help="eigenvalues kept for each block (1024)")
    parser.add_argument(
        "--divergence", type=number(float, 1e-5, 1), help="nats a pixel between the network and a sample"
    )
    parser.add_argument(
        "--keep-mean", action="store_true", help="do not take out the shift that samples share"
    )
    parser.add_argument("--shared-prior", action="store_true", help="one prior precision for all layers")
    parser.add_argument("--posterior", type=str.lower, choices=("inf", "dropout"), default="inf")
    parser.add_argument("--seed", type=number(int, 0))
    common.add_source_options(parser)


def fit(arguments: Arguments) -> None:
    """Fit the weight posterior. It needs no labels."""
    from dbnn_ros.bundle.model import load_model
    from dbnn_ros.commands.describe import describe
    from dbnn_ros.fitting.fit import FitOptions, fit_dropout, fit_inf
    from dbnn_ros.recordings.opening import open_source

    model = load_model(arguments.bundle)
    sources = [open_source(spec, common.source_options(arguments)) for spec in arguments.sources]
    given = {name: value for name in vars(FitOptions()) if (value := getattr(arguments, name)) is not None}
    work = fit_inf if arguments.posterior == "inf" else fit_dropout
    print(describe(work(model, sources, FitOptions(**given))))


def add_calibrate(parser: Parser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="labelled frames that training never saw"
    )
    parser.add_argument(
        "--methods", type=common.names(METHODS), default=tuple(METHODS), metavar="A,B", help="by default all"
    )
    parser.add_argument(
        "--unknown-share",
        type=number(float, 0, 0.5),
        default=0.02,
        help="share of these pixels that each unknown threshold flags (0.02)",
    )
    parser.add_argument("--keep-scale", action="store_true", help="leave the posterior's spread as it is")
    common.add_source_options(parser, labels=True)
    common.add_settings(parser, bundle=False, method=False)


def calibrate(arguments: Arguments) -> None:
    """Refine the posterior's scale, the temperatures and the thresholds with labels."""
    from dbnn_ros.bundle.model import load_model
    from dbnn_ros.commands.describe import describe
    from dbnn_ros.fitting.calibrate import calibrate as run
    from dbnn_ros.recordings.opening import open_source

    settings, model = common.settings(arguments), load_model(arguments.bundle)
    options = common.source_options(arguments, model.bundle.manifest.classes)
    sources = [open_source(spec, options) for spec in arguments.sources]
    print(
        describe(
            run(
                model, sources, settings, arguments.methods, arguments.unknown_share, not arguments.keep_scale
            )
        )
    )


def add_sample(parser: Parser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--samples", default=Settings.samples, help="as the node's parameter (30)")
    parser.add_argument("--seed", default=Settings.seed, help="as the node's parameter (0)")
    parser.add_argument("--remove", action="store_true", help="delete the stored set")


def sample(arguments: Arguments) -> None:
    """Store a drawn weight set, so that the node starts sooner."""
    from dbnn_ros.bundle.model import load_model
    from dbnn_ros.commands.describe import describe
    from dbnn_ros.fitting.weight_set import remove_weight_set, store_weight_set

    settings = Settings(samples=arguments.samples, seed=arguments.seed)
    model = load_model(arguments.bundle)
    if arguments.remove:
        print(describe(remove_weight_set(model.bundle)))
    else:
        print(describe(store_weight_set(model, settings.samples, settings.seed)))


def add_info(parser: Parser) -> None:
    parser.add_argument(
        "bundle", type=Path, nargs="?", metavar="BUNDLE", help="by default, the one in the package"
    )
    parser.add_argument("--nav2", action="store_true", help="print only the YAML for Nav2's layer")
    parser.add_argument("--safe-classes", default="", metavar="A,B", help="classes that cost nothing there")


def info(arguments: Arguments) -> None:
    """Describe and check a bundle, and print Nav2's configuration for it."""
    from dbnn_ros.bundle.store import Bundle
    from dbnn_ros.commands.describe import describe
    from dbnn_ros.outputs.nav2 import nav2_layer

    bundle = Bundle.open(arguments.bundle)
    layer = nav2_layer(bundle, Settings(safe_classes=arguments.safe_classes))
    if not arguments.nav2:
        print(f"{describe(bundle)}\n\n# For Nav2's costmap; set pointcloud_topic to your depth camera's.")
    print(layer, end="")
