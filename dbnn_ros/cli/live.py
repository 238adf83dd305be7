"""``demo``, ``play`` and ``bench``: the commands that can involve a running node."""

from __future__ import annotations

import json
import logging
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

from dbnn_ros.cli import common
from dbnn_ros.cli.common import Arguments, Parser
from dbnn_ros.ros.availability import require_ros
from dbnn_ros.settings import NodeSettings
from dbnn_ros.util.errors import DbnnError

_NODE_COLUMNS = {
    "step_ms": ("Step", 1),
    "messages_ms": ("Messages", 1),
    "resident_mb": ("Resident MB", 0),
}

_log = logging.getLogger(__name__)


def _node_parameters(arguments: Arguments) -> dict[str, Any]:
    bundle = {"bundle": str(path)} if (path := common.bundle(arguments)) else {}
    return bundle | asdict(common.settings(arguments)) | common.geometry(arguments)


def add_demo(parser: Parser) -> None:
    parser.add_argument("source", nargs="?", default="rendered", metavar="SOURCE", help=common.SOURCE_HELP)
    parser.add_argument(
        "--out", type=Path, default=Path("dbnn_demo"), metavar="DIR", help="by default dbnn_demo"
    )
    parser.add_argument("--attach", action="store_true", help="use a running /dbnn node that reads /image")
    common.add_ranging_option(parser)
    common.add_source_options(parser)
    common.add_settings(parser)


def demo(arguments: Arguments) -> None:
    """Play a source through the real node, and leave a video and a picture."""
    from dbnn_ros.data.recordings.opening import open_source

    parameters = None if arguments.attach else _node_parameters(arguments)
    source = open_source(arguments.source, replace(common.source_options(arguments), geometry=True))
    require_ros()
    from dbnn_ros.ros.client.demo import demo as run

    print(run(source, arguments.out, parameters))


def add_play(parser: Parser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=common.SOURCE_HELP)
    parser.add_argument("--to", default="/image", metavar="TOPIC", help="where to publish (/image)")
    parser.add_argument(
        "--speed",
        type=common.number(float, 0),
        default=1.0,
        help="a multiple of real time; 0 waits for each result of --node",
    )
    parser.add_argument("--node", default="/dbnn", help="the node's name (/dbnn)")
    parser.add_argument("--loop", action="store_true", help="start again at the end")
    parser.add_argument(
        "--camera",
        type=common.pair,
        action="append",
        default=[],
        metavar="NAME=TOPIC",
        help="play a bag's TOPIC as the node's camera NAME, on /NAME/image; with no TOPIC, the one that has "
        "NAME in it; may repeat",
    )
    common.add_ranging_option(parser)
    common.add_source_options(parser)


def play(arguments: Arguments) -> None:
    """Publish a source as a camera topic."""
    from dbnn_ros.data.recordings.opening import assign_topics, open_source

    options = replace(common.source_options(arguments), geometry=True)
    topics: dict[str, Any] = dict(arguments.camera) or {"": options.topic}
    NodeSettings(cameras=tuple(topics))  # Refuses a name that the node would.
    if arguments.camera:
        topics = assign_topics(arguments.source, options, dict(arguments.camera))
    sources = {
        name: open_source(arguments.source, replace(options, topic=topic)) for name, topic in topics.items()
    }
    require_ros()
    from dbnn_ros.ros.client.replay import play as run

    run(sources, arguments.to, arguments.node, arguments.speed, arguments.loop)


def add_bench(parser: Parser) -> None:
    parser.add_argument("source", nargs="?", default="rendered", metavar="SOURCE", help=common.SOURCE_HELP)
    parser.add_argument(
        "--sizes",
        type=common.size,
        nargs="+",
        default=[(480, 360), (960, 720), (1920, 1080)],
        metavar="WxH",
        help="frame sizes; the network keeps its own unless network_width and network_height are set",
    )
    parser.add_argument(
        "--frames", type=common.number(int, 1), default=48, help="timed frames at each size (48)"
    )
    parser.add_argument("--out", "--json", type=Path, metavar="FILE", help="also write the results as JSON")
    parser.add_argument(
        "--drive", metavar="SOURCE", help="frames at road speed; by default the rendered street"
    )
    parser.add_argument("--only", type=str.lower, choices=("contenders", "node"), help="run one half")
    common.add_source_options(parser)
    common.add_settings(parser, method=False)


def bench(arguments: Arguments) -> None:
    """Measure speed and memory against ordinary nodes."""
    from dbnn_ros.bench.benchmark import TIMES, WARM_UP, as_tables, benchmark, rendered_drive
    from dbnn_ros.bench.geometry import COLUMNS, bench_geometry
    from dbnn_ros.data.recordings.feed import Feed
    from dbnn_ros.data.recordings.opening import open_source
    from dbnn_ros.engine import Engine
    from dbnn_ros.io.model import load_model
    from dbnn_ros.segmenter import Segmenter
    from dbnn_ros.util.progress import progress
    from dbnn_ros.util.table import as_text, tabulate

    settings, model = common.settings(arguments), load_model(common.bundle(arguments))

    def read(spec: str) -> list[Any]:
        feed = Feed(open_source(spec, common.source_options(arguments)), "read", warm=False)
        return [item.rgb for item in islice(feed, min(WARM_UP + arguments.frames, 120))]

    frames = read(arguments.source)
    work = (frames, arguments.sizes, arguments.frames)
    results: dict[str, Any] = {
        "source": arguments.source,
        "bundle": model.bundle.digest,
        "settings": asdict(settings),
    }
    if arguments.only != "contenders":
        try:
            require_ros()
        except DbnnError as error:
            if arguments.only:
                raise
            _log.warning(f"the node is not timed: {error}")
        else:
            from dbnn_ros.bench.node import bench_node

            node = results["node"] = bench_node(_node_parameters(arguments), *work)
            print(f"\nCamera to subscriber; first result {node['first_result_s']:.1f} s after the start")
            print(as_text(tabulate("Frame", node["sizes"], TIMES | _NODE_COLUMNS)))
    if arguments.only != "node":
        drive = read(arguments.drive) if arguments.drive else rendered_drive(len(frames), stride=4)
        results |= benchmark(model, settings, frames, drive, arguments.sizes, arguments.frames, progress)
        print(f"\n{as_tables(results)}")
        segmenter = Segmenter(Engine.start(model, settings), settings)
        rows = results["geometry"] = bench_geometry(segmenter, arguments.frames)
        print(f"\n{as_text(tabulate('The costmap at 640x480', rows, COLUMNS))}")
    if arguments.out:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
        arguments.out.write_text(json.dumps(results, indent=1))
