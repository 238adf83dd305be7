"""Serialised messages from the files of a bag: MCAP, sqlite3 or ROS 1."""

from __future__ import annotations

import logging
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, NamedTuple, Protocol

from mcap import records
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader
from rosbags import rosbag1

from dbnn_ros.util.errors import SourceError

_LARGEST_RECORD = 2**30
_Found = tuple[records.Schema | None, records.Channel, records.Message]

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


def add_topic(topics: dict[str, Topic], name: str, topic: Topic) -> None:
    """A topic may have several channels, and lie in several files."""
    topics[name] = Topic(topic.kind, topic.messages + (topics[name].messages if name in topics else 0))


def _ros2_name(kind: str) -> str:
    return kind if kind.count("/") != 1 else kind.replace("/", "/msg/")


class McapStorage:
    """Reads in the order of recording times, as rosbag2 does. Like it, it reads a file with no index from
    front to back, so one that lost its end gives what it holds.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._warned = self._indexed = False
        self.topics = self._from_summary()
        if not self.topics:
            counts = Counter((channel.topic, kind) for channel, kind, _ in self._scan())
            self.topics = {topic: Topic(kind, count) for (topic, kind), count in counts.items()}

    def _from_summary(self) -> dict[str, Topic]:
        topics: dict[str, Topic] = {}
        try:
            with self._path.open("rb") as file:
                summary = SeekingReader(file).get_summary()
            statistics = summary.statistics if summary else None
            # Both the counts by channel and the repeated channels are optional.
            counts = statistics.channel_message_counts if statistics else {}
            if summary and counts and counts.keys() <= summary.channels.keys():
                for number, channel in summary.channels.items():
                    schema = summary.schemas[channel.schema_id] if channel.schema_id else None
                    kind = _ros2_name(schema.name) if schema else ""
                    add_topic(topics, channel.topic, Topic(kind, counts.get(number, 0)))
                chunks = summary.chunk_indexes
                self._indexed = bool(chunks) and all(chunk.message_index_offsets for chunk in chunks)
        except Exception:  # Whatever is wrong with the index, scanning needs none.
            return {}
        return topics

    def _in_file_order(self, file: IO[bytes]) -> Iterator[_Found]:
        schemas: dict[int, records.Schema] = {}
        channels: dict[int, records.Channel] = {}
        for record in StreamReader(file, validate_crcs=True, record_size_limit=_LARGEST_RECORD).records:
            if isinstance(record, records.Schema):
                schemas[record.id] = record
            elif isinstance(record, records.Channel):
                channels[record.id] = record
            elif isinstance(record, records.Message):
                channel = channels[record.channel_id]
                yield schemas.get(channel.schema_id), channel, record

    def _scan(self, topics: Collection[str] = ()) -> Iterator[tuple[records.Channel, str, records.Message]]:
        seen = 0
        try:
            with self._path.open("rb") as file:
                if self._indexed:
                    reader = SeekingReader(file, validate_crcs=True, record_size_limit=_LARGEST_RECORD)
                    found = reader.iter_messages(list(topics), log_time_order=True)
                else:
                    found = self._in_file_order(file)
                for schema, channel, message in found:
                    seen += 1
                    yield channel, _ros2_name(schema.name) if schema else "", message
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
        for channel, _, message in self._scan(topics):
            if channel.topic in topics:
                yield Raw(message.log_time, message.data, channel.message_encoding == "ros1", channel.topic)


class SqliteStorage:
    """Opened as immutable, so that nothing is written beside the user's file."""

    def __init__(self, path: Path, scratch: Callable[[], Path]) -> None:
        self._path = self._database = path
        log = path.with_name(f"{path.name}-wal")
        with self._errors():
            if log.is_file() and log.stat().st_size:
                _log.info(f"the recorder left its newest messages in {log}; reading a copy that has them")
                self._database = Path(shutil.copyfile(path, scratch() / "bag.db3"))
                shutil.copyfile(log, self._database.with_name("bag.db3-wal"))
                with closing(sqlite3.connect(self._database)) as copy:
                    copy.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            with self._connect() as database:
                counts = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
                self.topics: dict[str, Topic] = {}
                for number, name, kind in database.execute("SELECT id, name, type FROM topics"):
                    add_topic(self.topics, name, Topic(_ros2_name(kind), counts.get(number, 0)))

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(f"{self._database.absolute().as_uri()}?immutable=1", uri=True))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise _unreadable(
                self._path, error, "sqlite3's '.recover' and then 'ros2 bag reindex'"
            ) from error

    def read(self, topics: Collection[str]) -> Iterator[Raw]:
        """The order is found first, so that a file with no index does not have its pictures sorted."""
        with self._errors(), self._connect() as database:
            order = database.execute(
                "SELECT messages.id, timestamp, name FROM messages JOIN topics ON topics.id = topic_id "
                f"WHERE name IN ({','.join('?' * len(topics))}) ORDER BY timestamp, messages.id",
                list(topics),
            )
            for number, recorded_ns, topic in order:
                (data,) = database.execute("SELECT data FROM messages WHERE id = ?", (number,)).fetchone()
                yield Raw(recorded_ns, data, False, topic)


class Ros1Storage:
    def __init__(self, path: Path) -> None:
        self._path = path
        with self._reader() as reader:
            self.topics = {
                name: Topic(info.connections[0].msgtype, info.msgcount)
                for name, info in reader.topics.items()
            }

    @contextmanager
    def _reader(self) -> Iterator[rosbag1.Reader]:
        try:
            with rosbag1.Reader(self._path) as reader:
                yield reader
        except Exception as error:  # Besides its own errors, it passes on those of its decompressors.
            raise _unreadable(self._path, error, "'rosbag reindex'") from error

    def read(self, topics: Collection[str]) -> Iterator[Raw]:
        with self._reader() as reader:
            wanted = [connection for connection in reader.connections if connection.topic in topics]
            for connection, recorded_ns, data in reader.messages(wanted) if wanted else ():
                yield Raw(recorded_ns, bytes(data), True, connection.topic)


def _unreadable(path: Path, error: Exception, repair: str) -> SourceError:
    return SourceError(f"cannot read {path} ({error}); if it was cut off, repair it with {repair}")
