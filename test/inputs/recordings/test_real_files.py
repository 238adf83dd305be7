"""Recordings as recorders, cameras and labelling tools leave them."""

import os
import shutil
import sqlite3
import struct

import numpy as np
import pytest
import yaml
from mcap.writer import Writer
from PIL import Image
from rosbags import rosbag1
from support import bag_messages, contents, write_mcap, write_rosbag2

from dbnn_ros import SourceError
from dbnn_ros.data.recordings.bags import typestore
from dbnn_ros.data.recordings.folders import related_folders
from dbnn_ros.data.recordings.opening import assign_topics, open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.data.recordings.video import VideoFile
from dbnn_ros.util.classes import CAMVID

IMAGE = "sensor_msgs/msg/Image"


def pictures(path):
    return [frame.rgb() for frame in open_source(str(path))]


def test_a_killed_recorders_log_is_read_and_left_as_it_was(tmp_path, drive, frames):
    messages = list(bag_messages(drive))
    live = sqlite3.connect(write_rosbag2(tmp_path / "b", messages[:3]) / "b.db3", isolation_level=None)
    live.execute("PRAGMA journal_mode=WAL")
    for _, message, when in messages[3:]:
        data = bytes(typestore().serialize_cdr(message, IMAGE))
        live.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", (when, data))
    killed = shutil.copytree(tmp_path / "b", tmp_path / "killed #1?", ignore=shutil.ignore_patterns("*.yaml"))
    live.close()
    before = contents(killed)
    assert np.array_equal(pictures(killed), frames) and contents(killed) == before


def test_bytes_after_each_message_are_ignored(tmp_path, frames):
    store = typestore(ros1=True)
    header = store.types["std_msgs/msg/Header"](0, store.types["builtin_interfaces/msg/Time"](1, 0), "c")
    image = store.types[IMAGE](header, 96, 128, "rgb8", 0, 384, frames[0].ravel())
    with rosbag1.Writer(tmp_path / "a.bag") as bag:
        topic = bag.add_connection("/colour", IMAGE, typestore=store)
        bag.write(topic, 1, bytes(store.serialize_ros1(image, IMAGE)) + struct.pack("<f", 0.001))
    assert np.array_equal(pictures(tmp_path / "a.bag"), frames[:1])


@pytest.mark.parametrize("write", [write_mcap, write_rosbag2])
def test_frames_come_in_the_order_of_their_recording_times(tmp_path, drive, frames, write):
    messages = list(bag_messages(drive * 4))
    shuffled = [messages[index] for index in np.random.default_rng(0).permutation(48)]
    assert np.array_equal(pictures(write(tmp_path / "b.mcap", shuffled)), frames * 4)


@pytest.mark.parametrize("without", ["use_chunking", "use_statistics", "repeat_channels", "repeat_schemas"])
def test_what_the_mcap_format_leaves_optional_may_be_missing(tmp_path, drive, frames, without):
    with (tmp_path / "a.mcap").open("wb") as file:
        writer = Writer(file, **{without: False})
        writer.start("ros2")
        channel = writer.register_channel("/camera", "cdr", writer.register_schema(IMAGE, "ros2msg", b""))
        for _, message, when in bag_messages(drive):
            writer.add_message(
                channel, when, bytes(typestore().serialize_cdr(message, IMAGE)) + bytes(8), when
            )
        writer.finish()
    assert np.array_equal(pictures(tmp_path / "a.mcap"), frames)


def test_the_metadata_says_which_files_belong_and_in_what_order(tmp_path, drive, frames, caplog):
    messages, names = list(bag_messages(drive)), ["start.mcap", "end.mcap"]
    for name, part in zip([*names, "copy.mcap"], (messages[:6], messages[6:], messages), strict=True):
        write_mcap(tmp_path / name, part)
    about = {"rosbag2_bagfile_information": {"version": 5, "relative_file_paths": names}}
    (tmp_path / "metadata.yaml").write_text(yaml.safe_dump(about))
    assert np.array_equal(pictures(tmp_path), frames) and "leaving out copy.mcap" in caplog.text
    assert len(pictures(tmp_path / "metadata.yaml")) == 12
    for name in ("copy.mcap", "end.mcap"):
        (tmp_path / name).unlink()
    assert len(pictures(tmp_path)) == 6 and "lacks part of the recording" in caplog.text


def test_a_bags_topics_go_to_the_cameras_of_their_names(tmp_path, drive):
    topics = {"rear": "/cam_rear/image", "front": "/cam_front/image"}
    bag = str(
        write_mcap(tmp_path / "b.mcap", [m for t in topics.values() for m in bag_messages(drive[:1], (), t)])
    )
    assert assign_topics(bag, SourceOptions(), dict.fromkeys(topics, "")) == topics
    assert assign_topics("rendered", SourceOptions(), dict.fromkeys(topics, "")) == {"rear": ""}
    with pytest.raises(SourceError, match="say which"):
        assign_topics(bag, SourceOptions(), {"left": "", "right": ""})


@pytest.mark.parametrize("suffix", [".jpg", ".jfif", ".png"])
@pytest.mark.parametrize("orientation, turns", [(3, 2), (6, 1), (8, 3)])
def test_pictures_are_turned_as_their_exif_says(tmp_path, frames, suffix, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(frames[0], turns)).save(tmp_path / f"a{suffix}", exif=exif, quality=95)
    assert np.abs(pictures(tmp_path)[0].astype(int) - frames[0]).mean() < 4


@pytest.mark.parametrize("ending", ["_mask.png", ".png"])
def test_masks_beside_their_images_are_no_frames(tmp_path, drive, ending):
    for index, (rgb, truth) in enumerate(drive[:2]):
        Image.fromarray(rgb).save(tmp_path / f"a{index}_jpg.rf.1f.jpg")
        Image.fromarray(np.uint8(truth == 3)).save(tmp_path / f"a{index}_jpg.rf.1f{ending}")
    assert [frame.labels for frame in open_source(str(tmp_path), SourceOptions(classes=CAMVID))] == [None] * 2
    (tmp_path / "_classes.csv").write_text("Pixel Value, Class\n0, background\n1, road\n")
    _, frame = open_source(str(tmp_path), SourceOptions(classes=CAMVID))
    assert np.array_equal(frame.labels() == 3, drive[1][1] == 3)


def test_a_source_may_lie_directly_under_the_root(tmp_path):
    assert related_folders(tmp_path.parents[-1], SourceOptions()) == []


def test_a_video_keeps_its_own_stamps_under_any_name(tmp_path, frames):
    path = tmp_path / os.fsdecode(b"caf\xe9 100%d.mp4")
    video = VideoFile(path, 10)
    for rgb in frames[:4]:
        video.add(rgb)
    video.close()
    # An MP4's table of durations holds runs: here 4 frames of one length.
    data = path.read_bytes()
    start = data.index(b"stts") - 4
    length = struct.unpack_from(">I", data, start + 20)[0]
    table = struct.pack(">I4sII4I", 32, b"stts", 0, 2, 2, length // 2, 2, 3 * length // 2)
    grown = bytearray(data[:start] + table + data[start + 24 :])
    for box in (b"moov", b"trak", b"mdia", b"minf", b"stbl"):
        place = grown.rindex(box, 0, start) - 4
        struct.pack_into(">I", grown, place, struct.unpack_from(">I", grown, place)[0] + 8)
    path.write_bytes(grown)
    assert [frame.stamp for frame in open_source(str(path))] == pytest.approx([0, 0.05, 0.1, 0.25])
