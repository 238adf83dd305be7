"""Opens whatever a user names as SOURCE."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from dbnn_ros.data.recordings.bag_source import camera_topics, open_bag
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.data.recordings.bags import Bag, bag_files
from dbnn_ros.data.recordings.folders import IMAGE_SUFFIXES, open_images
from dbnn_ros.data.recordings.frames import Frame, Listener, Selection, Source
from dbnn_ros.data.recordings.labels import LabelReader
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.data.recordings.schemes import CAMVID_SCHEME
from dbnn_ros.data.recordings.video import open_video
from dbnn_ros.images.street.scene import Street
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import SourceError

RENDERED = "rendered"
"""The name of the built-in drive."""


def split_spec(spec: str) -> tuple[str, Selection]:
    """``drive.mcap@30:70`` as its path and its frames."""
    path, at, frames = spec.rpartition("@")
    if at and not os.path.exists(spec) and (Selection.PATTERN.fullmatch(frames) or os.path.exists(path)):
        return path, Selection.parse(frames)
    return spec, Selection()


def open_source(spec: str, options: SourceOptions | None = None) -> Source:
    """A bag, video, image, folder, ``/dev/videoN`` or ``rendered``, perhaps with ``@START:STOP``."""
    name, selection = split_spec(spec)
    try:
        return replace(_open(name, options or SourceOptions()), name=spec, selection=selection)
    except OSError as error:
        raise SourceError(f"cannot read {name}: {error.strerror}") from error


def assign_topics(spec: str, options: SourceOptions, cameras: dict[str, str]) -> dict[str, str]:
    """The topics to play as a node's named cameras. One with none gets the topic that has its name in it.

    A source with a single camera plays as the first.
    """
    path = Path(split_spec(spec)[0]).expanduser()
    known = camera_topics(Bag(path), options) if path.exists() and bag_files(path) else [""]
    found = {}
    for name, topic in cameras.items():
        fitting = [topic] if topic else [t for t in known if name.lower() in t.lower()]
        if len(fitting) == 1:
            found[name] = fitting[0]
    if not found and len(known) == 1:
        found = {next(iter(cameras)): known[0]}
    if len(found) < min(len(cameras), len(known)):
        raise SourceError(
            f"say which of {', '.join(known)} is which of the cameras {', '.join(cameras)}, as NAME=TOPIC"
        )
    return found


def _open(name: str, options: SourceOptions) -> Source:
    path = Path(name).expanduser()
    if camera := re.fullmatch(r"/dev/video(\d+)", name):
        return open_video(int(camera[1]), options.rate)
    if not name or not path.exists():
        if name == RENDERED:
            return _open_rendered(options)
        raise SourceError(f"the source '{name}' does not exist")
    if bag_files(path):
        return open_bag(Bag(path), options)
    if options.label_topic:
        raise SourceError(f"{name} is no bag, so it has no --label-topic; a folder of labels is --labels")
    if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
        return open_images(path, options)
    if options.labels:
        raise SourceError(f"{name} is a video; --labels goes with a folder of images")
    return open_video(path, options.rate)


def _open_rendered(options: SourceOptions) -> Source:
    reader = options.label_reader(CAMVID_SCHEME) if options.classes else None
    return Source(
        RENDERED,
        partial(_rendered_frames, reader),
        Street.frames,
        Street.rate,
        roles=("camera_info",),
        settings={"camera_height": Street.camera_height},
        grouping=reader.grouping if reader else None,
    )


def _rendered_frames(reader: LabelReader | None, listener: Listener) -> Iterator[Frame]:
    street = Street()
    render = lru_cache(maxsize=1)(street.render)

    def frame(index: int, stamp: int) -> Frame:
        labels = (lambda: reader.convert(render(index)[1], RENDERED)) if reader else None
        return Frame(index, f"{index:06d}", stamp, "camera", lambda: render(index)[0], labels)

    for index in range(Street.frames):
        stamp = round(index / Street.rate * NANOSECONDS)
        listener("camera_info", BAG.camera_info(BAG.header(stamp, "camera"), street.intrinsics))
        yield frame(index, stamp)
