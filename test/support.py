"""Paths, and makers of the files that tests read."""

import os
from pathlib import Path

from rosbags.highlevel import AnyReader
from rosbags.rosbag2 import Writer
from world import FORWARD, transform

from dbnn_ros.data.recordings import bag_writer
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.data.recordings.bags import typestore
from dbnn_ros.images.pictures import encode
from dbnn_ros.images.street.scene import Street
from dbnn_ros.util.conventions import info_topic_beside, stamp_ns

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("DBNN_TEST_DATA", ROOT.parent / "shared" / "data"))
TINY = ROOT / "test" / "data" / "bundle_v1"
SMALL = (128, 96)
PLAIN = ("--backend", "torch", "--device", "cpu", "--set", "samples=8")
QUICK = ("--bundle", TINY, *PLAIN)
PERIOD = 66_666_667


def write_folder(folder, drive, labels=True):
    for index, (rgb, truth) in enumerate(drive):
        for name, picture in (("images", rgb), ("labels", truth))[: 1 + labels]:
            (folder / name).mkdir(parents=True, exist_ok=True)
            (folder / name / f"frame{index}.png").write_bytes(encode(picture, ".png"))
    return folder


def bag_messages(drive, labelled=(), topic="/camera"):
    for index, (rgb, truth) in enumerate(drive):
        stamp = 10**18 + index * PERIOD
        header = BAG.header(stamp, "front")
        yield topic, BAG.image(header, rgb, "rgb8"), stamp + 5
        if index in labelled:
            yield "/truth", BAG.image(header, truth, "mono8"), stamp + 9


def with_geometry(messages, drive_depths=(), size=SMALL):
    """A rendered drive's messages, with CameraInfo and TF, and with depth that is recorded a little later."""
    street, messages = Street(size=size), list(messages)
    yield (
        "/tf_static",
        transform(BAG, "base_link", "front", (0, 0, street.camera_height), FORWARD),
        messages[0][2],
    )
    for index, (topic, image, when) in enumerate(messages):
        yield topic, image, when
        yield info_topic_beside(topic), BAG.camera_info(image.header, street.intrinsics), when + 1
        yield (
            "/tf",
            transform(BAG, "odom", "base_link", (index * 4 / 15, 0, 0), stamp=stamp_ns(image)),
            when + 2,
        )
        if drive_depths:
            yield "/depth", BAG.image(image.header, drive_depths[index], "32FC1"), when + PERIOD // 2


def write_mcap(path, messages):
    writer = bag_writer.BagWriter(path)
    for topic, message, when in messages:
        writer.write(topic, message, when)
    writer.close()
    return path


def write_rosbag2(path, messages, compression=None, **options):
    """With another library than the one that the package writes with."""
    writer = Writer(path, version=8, **options)
    if compression:
        writer.set_compression(*compression)
    connections = {}
    with writer:
        for topic, message, when in messages:
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=typestore())
            writer.write(connections[topic], when, typestore().serialize_cdr(message, kind))
    return path


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_bag(path):
    """With another library than the one that wrote it, by the definitions in the file."""
    topics = {}
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            topics.setdefault(connection.topic, []).append(reader.deserialize(data, connection.msgtype))
    return topics
