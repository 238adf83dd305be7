import logging
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin
from support import bag_messages, write_folder, write_mcap, write_rosbag2

from dbnn_ros import SourceError
from dbnn_ros.data.class_list import read_classes
from dbnn_ros.data.recordings.labels import LabelReader
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.data.recordings.schemes import Scheme
from dbnn_ros.util.classes import CAMVID, Classes

LABELLED = SourceOptions(classes=CAMVID)


def pictures(path, **options):
    return [frame.rgb() for frame in open_source(str(path), SourceOptions(**options))]


def save(path, picture):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path)
    return path


def test_folders_sort_naturally_and_ignore_stray_files(tmp_path, frames):
    names = ["frame2", "Frame9", "frame10", "t12.25", "t12.5"]
    for name in names:
        save(tmp_path / f"{name}.PNG", frames[0])
    for stray in ("notes.txt", "._frame2.png", "Thumbs.db"):
        (tmp_path / stray).write_text("not a picture")
    assert [frame.name for frame in open_source(str(tmp_path))] == names
    assert [frame.index for frame in open_source(f"{tmp_path}@0,3:")] == [0, 3, 4]
    with pytest.raises(SourceError, match="no frames in the range"):
        list(open_source(f"{tmp_path}@7:9"))


@pytest.mark.parametrize("storage", list(StoragePlugin))
@pytest.mark.parametrize("mode", [CompressionMode.NONE, CompressionMode.FILE, CompressionMode.MESSAGE])
def test_bags_of_every_storage_and_compression(tmp_path, drive, frames, storage, mode):
    bag = write_rosbag2(
        tmp_path / "b", bag_messages(drive), (mode, CompressionFormat.ZSTD), storage_plugin=storage
    )
    assert np.array_equal(pictures(bag), frames)


def test_a_split_bag_with_no_metadata_reads_in_order(tmp_path, drive, frames):
    for index, message in enumerate(bag_messages(drive)):
        write_mcap(tmp_path / f"part_{index}.mcap", [message])
    (tmp_path / "part_12.mcap").touch()
    assert np.array_equal(pictures(tmp_path), frames)


def test_a_cut_off_bag_gives_what_it_holds_or_names_the_repair(tmp_path, drive, frames, caplog):
    bag = write_mcap(tmp_path / "cut.mcap", bag_messages(drive * 8))
    bag.write_bytes(bag.read_bytes()[: bag.stat().st_size * 2 // 3])
    with caplog.at_level(logging.WARNING):
        found = pictures(bag)
    assert 12 < len(found) < 96 and np.array_equal(found[:12], frames)
    assert "mcap recover" in caplog.text
    database = write_rosbag2(tmp_path / "b", bag_messages(drive)) / "b.db3"
    database.write_bytes(database.read_bytes()[:200_000])
    with pytest.raises(SourceError, match="ros2 bag reindex"):
        pictures(database.parent)


def test_sparse_labels_match_by_stamp_wherever_they_lie(tmp_path, drive):
    messages = sorted(bag_messages(drive, labelled=(2, 7)), key=lambda item: item[0] != "/truth")
    bag = write_mcap(tmp_path / "b.mcap", messages)
    source = open_source(str(bag), SourceOptions(classes=CAMVID, label_topic="truth"))
    found = {frame.index: frame.labels() for frame in source if frame.labels}
    assert list(found) == [2, 7] and np.array_equal(found[7], drive[7][1])
    assert open_source(str(bag)).topic == "/camera"
    with pytest.raises(SourceError, match="did you mean '/camera'"):
        open_source(str(bag), SourceOptions(topic="/camra"))


@pytest.mark.parametrize("name", ["missing", "junk.mp4", "junk.mcap", "junk.bag", "junk.db3", "empty"])
def test_an_unreadable_source_is_named(tmp_path, name):
    (tmp_path / "empty").mkdir()
    if name.startswith("junk"):
        (tmp_path / name).write_text("junk" * 100)
    with pytest.raises(SourceError, match=name):
        pictures(tmp_path / name)


def test_ids_palettes_and_colours_all_read_alike(tmp_path, drive):
    truth = drive[0][1]
    colours = np.zeros((256, 3), np.uint8)
    colours[:11] = CAMVID.colours
    indexed = Image.fromarray(truth)
    indexed.putpalette(np.random.default_rng(0).bytes(768))
    shrunk = Image.fromarray(colours[truth]).quantize(16, dither=Image.Dither.NONE)
    forms = [truth, truth.astype(np.uint16), np.dstack([truth] * 3), colours[truth], indexed, shrunk]
    for index, form in enumerate(forms):
        assert np.array_equal(LabelReader(CAMVID).read(save(tmp_path / f"{index}.png", form)), truth)


@pytest.mark.parametrize(
    "name, picture, words",
    [
        ("a.png", np.full((2, 2), 11, np.uint8), "the id 11"),
        ("a.png", np.full((2, 2), 511, np.uint16), "the id 511"),
        ("a.png", np.full((2, 2, 3), (1, 2, 3), np.uint8), r"colour \(1, 2, 3\)"),
        ("a.jpg", np.zeros((2, 2), np.uint8), "JPEG"),
    ],
)
def test_labels_that_do_not_fit_are_an_error(tmp_path, name, picture, words):
    with pytest.raises(SourceError, match=words):
        LabelReader(CAMVID).read(save(tmp_path / name, picture))


def test_labels_too_large_to_open_are_named(tmp_path, monkeypatch):
    path = save(tmp_path / "huge.png", np.zeros((8, 8), np.uint8))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 16)
    with pytest.raises(SourceError, match="cannot read the labels .*huge.png"):
        LabelReader(CAMVID).read(path)


def test_black_and_white_labels_are_never_misread(tmp_path, frames):
    def read(name, *labels):
        for index, picture in enumerate(labels):
            save(tmp_path / name / f"images/{index}.png", frames[0])
            save(tmp_path / name / f"labels/{index}.png", picture)
        options = SourceOptions(classes=Classes.named(["rest", "road"]))
        return [frame.labels().tolist() for frame in open_source(str(tmp_path / name), options)]

    black, indexed = np.zeros((1, 2, 3), np.uint8), Image.fromarray(np.uint8([[0, 1]]))
    indexed.putpalette([0, 0, 0, 128, 64, 128])
    assert read("palette", indexed) == [[[0, 1]]]
    assert read("colour", black, black + np.uint8([128, 64, 128])) == [[[255, 255]], [[1, 1]]]
    assert read("grey", black, black + 1) == [[[0, 0]], [[1, 1]]]
    with pytest.raises(SourceError, match="save the second class as 1"):
        read("binary", np.uint8([[0, 255]]))


def test_classes_are_matched_by_name():
    scheme = Scheme(("Void", "CAR", "grass", "road"))
    with pytest.raises(SourceError, match="--map 'grass=CLASS'"):
        LabelReader(CAMVID, scheme)
    reader = LabelReader(CAMVID, scheme, {"grass": "tree"})
    assert reader.convert(np.array([[0, 1, 2, 3, 255]]), "").tolist() == [[255, 8, 5, 3, 255]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_class_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "c.txt").write_bytes("# ours\r\nroad \r\n\r\nwet floor 1 2 3\r\n".encode(encoding))
    assert read_classes(tmp_path / "c.txt") == Classes.named(["road", "wet floor"], [None, (1, 2, 3)])


def test_the_camvid_layout_gives_times_sequences_and_void(tmp_path, frames):
    for name in ("0016E5_07959", "0016E5_07961", "Seq05VD_f00030"):
        save(tmp_path / "val" / f"{name}.jpg", frames[0])
        save(tmp_path / "valannot" / f"{name}.png", np.uint8([[3, 11]]))
    first, second, third = open_source(str(tmp_path / "val"), LABELLED)
    assert second.stamp - first.stamp == pytest.approx(1 / 15)
    assert (third.frame_id, third.stamp, third.labels().tolist()) == ("Seq05VD", 1.0, [[3, 255]])


def test_the_cityscapes_layout_takes_its_sequences_and_maps_its_classes(tmp_path, frames):
    save(tmp_path / "leftImg8bit/val/ulm/ulm_000001_000019_leftImg8bit.png", frames[0])
    save(tmp_path / "gtFine/val/ulm/ulm_000001_000019_gtFine_labelIds.png", np.uint8([[0, 7, 8, 24, 28]]))
    for number in (18, 19):
        save(tmp_path / f"leftImg8bit_sequence/val/ulm/ulm_000001_0000{number}_leftImg8bit.png", frames[0])
    before, labelled = open_source(str(tmp_path / "leftImg8bit/val"), LABELLED)
    assert before.labels is None
    assert labelled.labels().tolist() == [[255, 3, 4, 9, 8]]


def test_a_label_folder_that_matches_nothing_is_an_error(tmp_path, drive):
    write_folder(tmp_path, drive[:1])
    shutil.move(tmp_path / "labels/frame0.png", tmp_path / "labels/other.png")
    with pytest.raises(SourceError, match="needs frame0.png"):
        open_source(str(tmp_path), LABELLED)


@pytest.mark.parametrize(
    "name, words",
    [
        ("spot_raw.bag", "several camera topics"),
        ("spot_depth.bag", "depth image"),
        ("service_events", "no image topic"),
        ("empty", "holds no messages"),
        ("db3_zstd", "Its topics: "),
        ("mcap_zstd", "Its topics: "),
    ],
)
def test_real_bags_that_need_a_word(data, name, words):
    with pytest.raises(SourceError, match=words):
        open_source(str(data / "bags" / name))


def camera_topics(path):
    with pytest.raises(SourceError) as refusal:
        open_source(str(path))
    return str(refusal.value).rpartition(": ")[2].split(", ")


@pytest.mark.parametrize("name", ["two_cameras.bag", "two_cameras_ros1_profile.mcap"])
def test_real_bags_with_two_cameras(data, name):
    path = data / "bags" / name
    assert sorted(len(pictures(path, topic=topic)) for topic in camera_topics(path)) == [3, 4]


def test_real_compressed_frames_have_the_colours_of_the_raw_ones(data):
    raw, packed = data / "bags/spot_raw.bag", data / "bags/spot_compressed.bag"
    for topic in camera_topics(packed):
        ours, theirs = (
            pictures(packed, topic=topic)[0],
            pictures(raw, topic=topic.removesuffix("/compressed"))[0],
        )
        # The blur takes out JPEG's noise; swapped channels would stay.
        assert np.quantile(np.abs(cv2.blur(ours.astype(float) - theirs, (9, 9))), 0.999) < 10
    assert [picture.shape for picture in pictures(data / "bags/images.bag")] == [(2, 2, 3)] * 3
