"""A bag as topics of messages, however it is split or compressed. Needs no ROS."""

from __future__ import annotations

import logging
import shutil
import tempfile
import weakref
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml
import zstandard
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from dbnn_ros.data.recordings.folders import natural_order
from dbnn_ros.data.recordings.storage import McapStorage, Raw, Ros1Storage, SqliteStorage, Storage
from dbnn_ros.util.conventions import IMAGE_TYPES, NANOSECONDS, TF_MESSAGE, stamp_ns
from dbnn_ros.util.errors import FrameError, SourceError, did_you_mean

_ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_METADATA = "metadata.yaml"
_ZSTD = b"\x28\xb5\x2f\xfd"

_log = logging.getLogger(__name__)


@cache
def typestore(ros1: bool = False) -> Typestore:
    """The standard types. A bag's own definitions are never parsed, so odd ones do no harm."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    if TF_MESSAGE not in store.types:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE))
    return store


def bag_files(path: Path) -> list[Path]:
    """The storage files in order; none if this is no bag.

    ``metadata.yaml`` lists them, but it is only written when a recording ends well. Without it, and where its
    files have been renamed, they are found by name.
    """
    if path.name == _METADATA:
        return bag_files(path.parent)
    if not path.is_dir():
        return [path] if path.name.lower().endswith((*_ROS2_SUFFIXES, ".bag", ".bag.active")) else []
    files = {file for file in path.iterdir() if file.name.endswith(_ROS2_SUFFIXES) and file.name[0] != "."}
    listed = _listed_files(path)
    if listed and all(file.is_file() for file in listed):
        return listed
    return sorted((file for file in files if file.with_suffix("") not in files), key=natural_order)


def _listed_files(folder: Path) -> list[Path]:
    try:
        about = yaml.safe_load((folder / _METADATA).read_bytes())["rosbag2_bagfile_information"]
        # Before version 4, each path began with the bag's own folder.
        return [
            folder / (name if about["version"] >= 4 else Path(name).name)
            for name in about["relative_file_paths"]
        ]
    except (OSError, yaml.YAMLError, KeyError, TypeError):
        return []


class Bag:
    """``topics`` gives each topic's type as ROS 2 spells it, and ``counts`` its number of messages."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._storages: list[Storage] = []
        files = bag_files(path)
        if path.is_dir():
            _compare_with_metadata(path, files)
        for file in files:
            try:
                self._storages.append(self._open(file))
            except SourceError as error:
                if not self._storages or file != files[-1]:
                    raise
                _log.warning(f"leaving out the bag's last file: {error}")
        self.topics: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        for storage in self._storages:
            for (name, kind), count in storage.counts.items():
                self.topics[name] = kind.replace("/", "/msg/") if kind.count("/") == 1 else kind
                self.counts[name] += count

    def _open(self, file: Path) -> Storage:
        if file.suffix == ".zstd":
            file = self._decompressed(file)
        if file.suffix.lower() == ".db3":
            return SqliteStorage(file, self._scratch)
        return McapStorage(file) if file.suffix.lower() == ".mcap" else Ros1Storage(file)

    def _scratch(self) -> Path:
        """A new folder that goes when this object does."""
        folder = Path(tempfile.mkdtemp(prefix="dbnn-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _decompressed(self, file: Path) -> Path:
        target = self._scratch() / file.stem
        try:
            with file.open("rb") as packed, target.open("wb") as plain:
                zstandard.ZstdDecompressor().copy_stream(packed, plain)
        except (OSError, zstandard.ZstdError) as error:
            raise SourceError(f"cannot decompress {file}: {error}") from error
        return target

    @property
    def image_topics(self) -> list[str]:
        return self.of_kind(*IMAGE_TYPES)

    def image_topic(self, name: str) -> str:
        """The bag's spelling of an image topic, with or without the leading slash."""
        for topic in self.image_topics:
            if topic.lstrip("/") == name.lstrip("/"):
                return topic
        hint = did_you_mean(name, self.image_topics) or "."
        raise SourceError(f"{self.path} has no images on '{name}'{hint} {self.describe()}")

    def describe(self) -> str:
        if self.image_topics:
            return f"Its image topics: {', '.join(self.image_topics)}"
        return f"Its topics: {', '.join(f'{name} ({kind})' for name, kind in sorted(self.topics.items()))}"

    def of_kind(self, *kinds: str) -> list[str]:
        return sorted(name for name, kind in self.topics.items() if kind in kinds and self.counts[name])

    def read(self, *topics: str) -> Iterator[Raw]:
        for storage in self._storages:
            if any(topic.name in topics for topic in storage.counts):
                yield from storage.read(topics)

    def first(self, topic: str) -> Any:
        """A topic's first message, or None if that is damaged."""
        try:
            return next((self.parse(topic, raw) for raw in self.read(topic)), None)
        except FrameError:
            return None

    def parse(self, topic: str, raw: Raw) -> Any:
        """Like ROS, it ignores bytes after a message, which the RealSense recorder adds. The store's own
        functions would refuse them.
        """
        store, data = typestore(ros1=True) if raw.ros1 else typestore(), raw.data
        try:
            form = store.get_msgdef(self.topics[topic])
            if raw.ros1:
                return form.deserialize_ros1(data, 0, form.cls, store)[0]
            if data.startswith(_ZSTD):  # Recorded with message compression.
                data = zstandard.ZstdDecompressor().stream_reader(data).read(2**29)
            if data[:2] not in (b"\0\0", b"\0\1"):
                raise ValueError("it is not in plain CDR")
            read = form.deserialize_cdr_le if data[1] else form.deserialize_cdr_be
            return read(data[4:], 0, form.cls, store)[0]
        except Exception as error:  # Generated parsers fail in many ways on bad bytes.
            raise FrameError(f"a message on {topic} is damaged ({error})") from error


def _compare_with_metadata(folder: Path, files: list[Path]) -> None:
    listed = _listed_files(folder)
    if len(files) < len(listed):
        missing = ", ".join(file.name for file in listed if not file.exists())
        _log.warning(f"{folder} lacks part of the recording that {_METADATA} lists: {missing}")
    others = {file for suffix in (".mcap", ".db3") for file in folder.glob(f"[!.]*{suffix}")} - set(files)
    if files == listed and others:
        names = ", ".join(sorted(file.name for file in others))
        _log.warning(f"leaving out {names}, which {_METADATA} does not list")


class ByStamp:
    """One topic's messages by their header's stamp. They wait in a temporary file, not in memory."""

    def __init__(self, bag: Bag, topic: str) -> None:
        self._bag, self._topic = bag, topic
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._spool.close)
        self._places: dict[int, tuple[int, int, bool]] = {}
        for raw in bag.read(topic):
            stamp = stamp_ns(bag.parse(topic, raw))
            if stamp not in self._places:
                offset = self._spool.seek(0, 2)
                self._places[stamp] = (offset, self._spool.write(zstandard.compress(raw.data, 1)), raw.ros1)
            elif self._raw(stamp).data != raw.data:
                raise SourceError(
                    f"{topic} has different messages with one stamp ({stamp / NANOSECONDS:.9f} s), so "
                    "they cannot be matched to frames"
                )

    @property
    def stamps(self) -> list[int]:
        return list(self._places)

    def __contains__(self, stamp: int) -> bool:
        return stamp in self._places

    def __getitem__(self, stamp: int) -> Any:
        return self._bag.parse(self._topic, self._raw(stamp))

    def _raw(self, stamp: int) -> Raw:
        offset, length, ros1 = self._places[stamp]
        self._spool.seek(offset)
        return Raw(0, zstandard.decompress(self._spool.read(length)), ros1)
