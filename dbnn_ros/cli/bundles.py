"""``train``, ``fit``, ``calibrate``, ``sample`` and ``info``: making a bundle."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser, number
from dbnn_ros.settings import MOUNTING_SETTINGS, Settings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.settings.specs import METHODS
from dbnn_ros.util.errors import SettingError, SourceError
from dbnn_ros.util.threads import limit_threads

_VIEWS = 4000
_UNLABELLED_SHARE = 17
"""Per cent of the crops that come from frames which only the teacher has labelled."""
_CUTOUTS_HELP = "pictures of objects of no known class, on a transparent background"


def add_train(parser: Parser) -> None:
    parser.add_argument("sources", nargs="*", metavar="SOURCE", help="labelled frames: " + common.SOURCE_HELP)
    parser.add_argument(
        "--mix", type=Path, metavar="FILE", help="a YAML list of sources, each with its share and its labels"
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="where the mix's paths start; else beside it"
    )
    parser.add_argument(
        "--safe-classes", type=common.comma_separated, default=(), metavar="A,B", help="to drive on"
    )
    common.add_new_bundle(parser)
    parser.add_argument(
        "--classes", type=Path, metavar="FILE", help=f"{common.CLASSES_HELP}; by default CamVid's"
    )
    parser.add_argument(
        "--validate", nargs="+", default=[], metavar="SOURCE", help="frames that choose the checkpoint"
    )
    parser.add_argument(
        "--holdout", metavar="A:B,C:D", help="training frames to use for that; by default the last tenth"
    )
    parser.add_argument(
        "--architecture",
        type=str.lower,
        choices=("resnet18", "unet", "dinov2"),
        default="resnet18",
        help="unet is the paper's; dinov2 is a light head on a frozen backbone",
    )
    parser.add_argument(
        "--views",
        type=number(int, 2, 20_000),
        help="crops to encode, for dinov2 (2000) or a teacher (4000)",
    )
    parser.add_argument("--patch", type=number(int, 14, 56), help="for dinov2: input pixels a token (14)")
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
    parser.add_argument(
        "--augment",
        type=str.lower,
        choices=("light", "strong", "street", "indoor"),
        help="strong, the default, adds shadows, worn ground, other cameras and pasted objects; "
        "street also distant objects and worn pavements; indoor also other floors, cables and pits",
    )
    parser.add_argument("--cutouts", type=Path, metavar="DIR", help=_CUTOUTS_HELP)
    parser.add_argument(
        "--teacher",
        nargs="?",
        const=True,
        metavar="BUNDLE",
        help="imitate DINOv2's features; or distil a bundle on that backbone, such as large",
    )
    parser.add_argument(
        "--unlabelled", nargs="+", default=[], metavar="SOURCE", help="more frames, which the teacher labels"
    )
    parser.add_argument(
        "--start-from",
        type=Path,
        metavar="BUNDLE",
        help="go on from its weights, with any classes; a learnt bundle teaches the small network instead",
    )
    parser.add_argument(
        "--precision",
        type=str.lower,
        choices=("fp32", "bf16"),
        help="bf16 is about twice as fast on a processor that has it, and far slower on others",
    )
    parser.add_argument("--seed", type=number(int, 0))
    common.add_device(parser)
    common.add_source_options(parser, labels=True)


def train(arguments: Arguments) -> None:
    """Train a network on labelled frames."""
    from dbnn_ros.backends.devices import choose_device
    from dbnn_ros.cli.describe import describe
    from dbnn_ros.data.class_list import read_classes
    from dbnn_ros.data.recordings.cutouts import read_cutouts
    from dbnn_ros.data.recordings.frames import Selection
    from dbnn_ros.data.recordings.label_map import LabelSets
    from dbnn_ros.data.recordings.opening import open_source
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.learning.own_ground.labelling import Task
    from dbnn_ros.learning.training import trainer
    from dbnn_ros.learning.training.mix import MixEntry, frame_weights, read_mix
    from dbnn_ros.learning.training.recipe import Recipe
    from dbnn_ros.learning.training.split import labelled_frames, rendered_frames, split
    from dbnn_ros.learning.training.teacher import Teacher, learn_teacher, model_labelled
    from dbnn_ros.util.classes import CAMVID

    a = arguments
    settings = Settings(device=a.device, threads=a.threads)
    limit_threads(settings.threads)
    device = choose_device(settings.device)
    if a.architecture != "dinov2" and (a.patch or (a.views and not a.teacher)):
        raise SettingError("--views and --patch go with --architecture dinov2; --views also with --teacher")
    if a.architecture == "dinov2" and a.teacher:
        raise SettingError("--architecture dinov2 is its own teacher; leave --teacher out")
    if a.unlabelled and not a.teacher:
        raise SourceError("--unlabelled frames need a --teacher to label them")
    start, labeller = Bundle.open(a.start_from) if a.start_from else None, None
    classes = read_classes(a.classes) if a.classes else CAMVID
    if start and start.manifest.has_dinov2 and a.architecture != "dinov2":
        if a.classes and classes.names != start.manifest.classes.names:
            raise SettingError(f"{start.path} can teach only its own classes; leave --classes out")
        classes, a.safe_classes = start.manifest.classes, a.safe_classes or start.manifest.safe_classes
        start, labeller = None, start
    sets, safe = LabelSets(len(classes)), classes.ids(a.safe_classes, "--safe-classes")
    options = replace(common.source_options(a, classes), sets=sets)
    recipe = Recipe.of(**common.given(a, vars(Recipe())), pretrained=not a.from_scratch)
    entries = [MixEntry(spec, options) for spec in a.sources]
    entries += read_mix(a.mix, a.data, options) if a.mix else []
    holdout = Selection.parse(a.holdout) if a.holdout else None
    sources = [open_source(entry.source, entry.options) for entry in entries]
    parts = [split(s, holdout, bool(a.validate)) for s in model_labelled(sources, labeller, settings)]
    learn = [part for part, _ in parts] + [rendered_frames(a.rendered, classes)]
    check = [frame for _, held in parts for frame in held]
    check += [frame for spec in a.validate for frame in labelled_frames(open_source(spec, options))]
    if not any(learn) or not check:
        raise SourceError(f"{sum(map(len, learn))} frames to learn from and {len(check)} held out: need both")
    shares, teacher = [*(entry.share for entry in entries), None], None
    if a.teacher:
        recipe = replace(recipe, views=recipe.views or min(recipe.steps * recipe.batch, _VIEWS))
        with TemporaryDirectory() as folder:
            task = Task(classes, safe or (classes.find("road") or 0,), sets)
            named = None if a.teacher is True else Bundle.open(a.teacher)
            bundle = named or learn_teacher(sum(learn, []), task, Path(folder), device)
            teacher = Teacher(bundle, classes, device, answers=named is not None)
            if unlabelled := [open_source(spec, common.source_options(a)) for spec in a.unlabelled]:
                learn.append([frame for s in model_labelled(unlabelled, bundle, settings) for frame in s])
                shares.append(_UNLABELLED_SHARE)
    cutouts = read_cutouts(a.cutouts) if a.cutouts else ()
    frames, weights = sum(learn, []), frame_weights(list(map(len, learn)), shares)
    material = trainer.Material(frames, check, cutouts, teacher, start, weights, sets.members, safe)
    print(describe(trainer.train(classes, recipe, material, a.out, device)))


def add_fit(parser: Parser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=common.SOURCE_HELP)
    parser.add_argument(
        "--frames", type=number(int, 2, 5000), help="how many to spread over the sources (100)"
    )
    parser.add_argument(
        "--layers", type=common.comma_separated, metavar="A,B*", help="modules to fit; by default all"
    )
    parser.add_argument(
        "--size", type=common.size, metavar="WxH", help="store another input size than it was trained at"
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
    common.add_device(parser)
    group = parser.add_argument_group("novelty")
    group.add_argument("--cutouts", type=Path, metavar="DIR", help=_CUTOUTS_HELP)
    group.add_argument(
        "--novelty-layers",
        type=common.comma_separated,
        default=(),
        metavar="A,B",
        help="modules whose outputs it reads, two of the encoder first; by default they are found",
    )
    group.add_argument(
        "--novelty-steps",
        type=number(int, 0, 100_000),
        metavar="N",
        help="of training (1000); 0 leaves novelty out",
    )
    group.add_argument("--novelty-only", action="store_true", help="keep the posterior and the calibration")
    common.add_set(parser, f"the camera's mounting: {', '.join(MOUNTING_SETTINGS)}; may repeat")
    common.add_source_options(parser)


def fit(arguments: Arguments) -> None:
    """Fit the weight posterior and the novelty model. It needs no labels."""
    from dbnn_ros.backends.devices import choose_device
    from dbnn_ros.cli.describe import describe
    from dbnn_ros.data.recordings.cutouts import read_cutouts
    from dbnn_ros.data.recordings.opening import open_source
    from dbnn_ros.io.model import load_model
    from dbnn_ros.io.self_mask import read_mounting
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.learning.fitting.fit import FitOptions, fit_dropout, fit_inf, refit_novelty
    from dbnn_ros.learning.fitting.novelty import NoveltyOptions

    a = arguments
    for name in dict(a.set).keys() - set(MOUNTING_SETTINGS):
        raise SettingError(f"dbnn fit cannot set '{name}'; it takes {', '.join(MOUNTING_SETTINGS)}")
    settings = Settings(device=a.device, threads=a.threads, **dict(a.set))
    limit_threads(settings.threads)
    bundle = Bundle.open(a.bundle)
    if a.size:
        if a.novelty_only or bundle.manifest.network["kind"] != "builtin":
            raise SettingError("--size needs a whole fit, of a network from 'dbnn train' or 'dbnn learn'")
        bundle = replace(bundle, manifest=replace(bundle.manifest, input=bundle.manifest.input.at(a.size)))
    model = load_model(bundle).on(choose_device(settings.device))
    sources = [open_source(spec, common.source_options(a)) for spec in a.sources]
    steps = NoveltyOptions.steps if a.novelty_steps is None else a.novelty_steps
    novelty = NoveltyOptions(steps, a.novelty_layers, read_cutouts(a.cutouts) if a.cutouts else ())
    given = common.given(a, vars(FitOptions()))
    options = FitOptions(**given, novelty=novelty, mounting=read_mounting(settings))
    work = refit_novelty if a.novelty_only else {"inf": fit_inf, "dropout": fit_dropout}[a.posterior]
    print(describe(work(model, sources, options)))


def add_calibrate(parser: Parser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="frames that training never saw, with or without labels"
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
    group = parser.add_argument_group("a budget of missed hazard, which needs labels")
    group.add_argument(
        "--missed-hazard",
        type=number(float, 0.01, 50),
        metavar="PERCENT",
        help="the share of unsafe pixels that may pass as safe",
    )
    group.add_argument(
        "--worst-stretch",
        type=number(float, 0.01, 100),
        metavar="PERCENT",
        help="the most that two seconds could ever miss (100); a lower claim needs less data",
    )
    common.add_source_options(parser, labels=True)
    common.add_settings(parser, bundle=False, method=False)


def calibrate(arguments: Arguments) -> None:
    """Set the thresholds and the familiar level for your camera; with labels, the temperatures too."""
    from dbnn_ros.cli.describe import describe
    from dbnn_ros.data.recordings.opening import open_source
    from dbnn_ros.io.model import load_model
    from dbnn_ros.learning.fitting.budget import Budget
    from dbnn_ros.learning.fitting.calibrate import calibrate as run

    a = arguments
    if a.worst_stretch and not a.missed_hazard:
        raise SettingError("--worst-stretch goes with --missed-hazard")
    budget = Budget(a.missed_hazard, a.worst_stretch or Budget.worst) if a.missed_hazard else None
    settings, model = common.settings(a), load_model(a.bundle)
    options = common.source_options(a, model.bundle.manifest.classes)
    sources = [open_source(spec, options) for spec in a.sources]
    print(describe(run(model, sources, settings, a.methods, a.unknown_share, not a.keep_scale, budget)))


def add_sample(parser: Parser) -> None:
    parser.add_argument("bundle", type=Path, metavar="BUNDLE")
    parser.add_argument("--samples", default=Settings.samples, help="as the node's parameter (30)")
    parser.add_argument("--seed", default=Settings.seed, help="as the node's parameter (0)")
    parser.add_argument("--remove", action="store_true", help="delete the stored set")


def sample(arguments: Arguments) -> None:
    """Store a drawn weight set, so that the node starts sooner."""
    from dbnn_ros.cli.describe import describe
    from dbnn_ros.io.model import load_model
    from dbnn_ros.learning.fitting.weight_set import remove_weight_set, store_weight_set

    settings = Settings(samples=arguments.samples, seed=arguments.seed)
    model = load_model(arguments.bundle)
    if arguments.remove:
        print(describe(remove_weight_set(model.bundle)))
    else:
        print(describe(store_weight_set(model, settings.samples, settings.seed)))


def add_info(parser: Parser) -> None:
    parser.add_argument("bundle", type=Path, nargs="?", metavar="BUNDLE", help=common.BUNDLE_HELP)
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--stock-nav2", action="store_true", help="print only the YAML for stock Nav2")
    only.add_argument(
        "--nav2", action="store_true", help="print only the YAML for the third-party semantic layer"
    )
    common.add_set(parser, "the node's max_speed, max_range or size")
    parser.add_argument("--safe-classes", default="", metavar="A,B", help="classes that cost nothing there")


def info(arguments: Arguments) -> None:
    """Describe and check a bundle, and print Nav2's configuration for it."""
    from dbnn_ros.cli.describe import describe, shipped_models
    from dbnn_ros.io.store import Bundle
    from dbnn_ros.nav2.semantic_layer import nav2_layer
    from dbnn_ros.nav2.stock import stock_nav2

    bundle = Bundle.open(arguments.bundle)
    GeometrySettings.check_names(dict(arguments.set))
    stock = stock_nav2(GeometrySettings(**common.geometry(arguments)))
    if arguments.stock_nav2:
        print(stock, end="")
        return
    layer = nav2_layer(bundle, Settings(safe_classes=arguments.safe_classes))
    if not arguments.nav2:
        print(f"{describe(bundle)}\n\n{shipped_models()}\n\n{stock}")
        print("# Or for the third-party layer; set pointcloud_topic to your depth camera's.")
    print(layer, end="")
