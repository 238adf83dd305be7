"""Serialised messages from the files of a bag: MCAP, sqlite3 or ROS 1."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from mcap import records
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader
from rosbags import rosbag1, rosbag2

from dbnn_ros.errors import SourceError

_log = logging.getLogger(__name__)


class Topic(NamedTuple):
    kind: str
    messages: int


class Raw(NamedTuple):
    recorded_ns: int
    data: bytes
    ros1: bool
    topic: str = ""


class Storage(Protocol):
    topics: dict[str, Topic]

    def read(self, topics: Collection[str]) -> Iterator[Raw]: ...


def _ros2_name(kind: str) -> str:
    return kind if kind.count("/") != 1 else kind.replace("/", "/msg/")


class McapStorage:
    """Reads from front to back, so a file that lost its end and its index gives what it holds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._warned = False
        self.topics = self._from_summary()
        if not self.topics:
            counts = Counter((channel.topic, kind) for channel, kind, _ in self._scan())
            self.topics = {topic: Topic(kind, count) for (topic, kind), count in counts.items()}

    def _from_summary(self) -> dict[str, Topic]:
        topics: dict[str, Topic] = {}
        try:
            with self._path.open("rb") as file:
                summary = SeekingReader(file).get_summary()
            if summary and summary.statistics:
                for number, channel in summary.channels.items():
                    schema = summary.schemas.get(channel.schema_id)
                    count = summary.statistics.channel_message_counts.get(number, 0)
                    count += topics[channel.topic].messages if channel.topic in topics else 0
                    topics[channel.topic] = Topic(_ros2_name(schema.name) if schema else "", count)
        except Exception:  # Whatever is wrong with the index, scanning needs none.
            return {}
        return topics

    def _scan(self) -> Iterator[tuple[records.Channel, str, records.Message]]:
        kinds: dict[int, str] = {}
        channels: dict[int, records.Channel] = {}
        seen = 0
        try:
            with self._path.open("rb") as file:
                for record in StreamReader(file, validate_crcs=True, record_size_limit=2**30).records:
                    if isinstance(record, records.Schema):
                        kinds[record.id] = _ros2_name(record.name)
                    elif isinstance(record, records.Channel):
                        channels[record.id] = record
                    elif isinstance(record, records.Message):
                        seen += 1
                        channel = channels[record.channel_id]
                        yield channel, kinds.get(channel.schema_id, ""), record
        except Exception as error:  # The reader and its decompressors raise many types.
            if not seen:
                raise SourceError(
                    f"{self._path} is no MCAP file, or breaks off before its first message "
                    f"({type(error).__name__}); 'mcap recover' may save part of it"
                ) from error
            if not self._warned:
                self._warned = True
                _log.warning(
                    f"{self._path} is cut off or damaged after {seen} messages; using those. "
                    "'mcap recover' repairs it"
                )

    def read(self, topics: Collection[str]) -> Iterator[Raw]:
        for channel, _, message in self._scan():
            if channel.topic in topics:
                yield Raw(message.log_time, message.data, channel.message_encoding == "ros1", channel.topic)


class IndexedStorage:
    """A ROS 1 bag or a sqlite3 file, read by ``rosbags``."""

    def __init__(self, path: Path) -> None:
        self._path, self._ros1 = path, path.suffix.lower() != ".db3"
        try:
            with self._reader() as reader:
                self.topics = {
                    name: Topic(info.connections[0].msgtype, info.msgcount)
                    for name, info in reader.topics.items()
                }
        except Exception as error:  # Besides its own errors, it passes on those of sqlite and lz4.
            raise self._unreadable(error) from error

    def _reader(self) -> rosbag1.Reader | rosbag2.Reader:
        return rosbag1.Reader(self._path) if self._ros1 else rosbag2.Reader(self._path)

    def _unreadable(self, error: Exception) -> SourceError:
        repair = "'rosbag reindex'" if self._ros1 else "sqlite3's '.recover' and then 'ros2 bag reindex'"
        return SourceError(f"cannot read {self._path} ({error}); if it was cut off, repair it with {repair}")

    def read(self, topics: Collection[str]) -> Iterator[Raw]:
        try:
            with self._reader() as reader:
                wanted = [connection for connection in reader.connections if connection.topic in topics]
                for connection, recorded_ns, data in reader.messages(wanted) if wanted else ():
                    yield Raw(recorded_ns, bytes(data), self._ros1, connection.topic)
        except Exception as error:
            raise self._unreadable(error) from error
