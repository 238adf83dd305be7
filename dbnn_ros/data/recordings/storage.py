"""Serialised messages from the files of a bag: MCAP, sqlite3 or ROS 1."""

from __future__ import annotations

import logging
import shutil
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from mcap.reader import NonSeekingReader, SeekingReader
from rosbags import rosbag1

from dbnn_ros.util.errors import SourceError

_LARGEST_RECORD = 2**30

_log = logging.getLogger(__name__)


class Topic(NamedTuple):
    name: str
    kind: str


class Raw(NamedTuple):
    recorded_ns: int
    data: bytes
    ros1: bool
    topic: str = ""


class McapStorage:
    """Reads in the order of recording times, as rosbag2 does. Like it, it reads a file with no index from
    front to back, so one that lost its end gives what it holds.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._warned = self._indexed = False
        self.counts = self._from_summary() or Counter(topic for topic, _ in self._scan())

    def _from_summary(self) -> Counter[Topic]:
        """Empty if the file must be scanned: the summary is optional, and so are its counts and channels."""
        counts: Counter[Topic] = Counter()
        try:
            with self._path.open("rb") as file:
                summary = SeekingReader(file).get_summary()
            by_channel = summary.statistics.channel_message_counts if summary and summary.statistics else {}
            if summary and by_channel and by_channel.keys() <= summary.channels.keys():
                for number, channel in summary.channels.items():
                    kind = summary.schemas[channel.schema_id].name if channel.schema_id else ""
                    counts[Topic(channel.topic, kind)] += by_channel.get(number, 0)
                chunks = summary.chunk_indexes
                self._indexed = bool(chunks) and all(chunk.message_index_offsets for chunk in chunks)
        except Exception:  # Whatever is wrong with the index, scanning needs none.
            return Counter()
        return counts

    def _scan(self, topics: Collection[str] | None = None) -> Iterator[tuple[Topic, Raw]]:
        seen, make_reader = 0, SeekingReader if self._indexed else NonSeekingReader
        try:
            with self._path.open("rb") as file:
                reader = make_reader(file, validate_crcs=True, record_size_limit=_LARGEST_RECORD)
                wanted = topics if self._indexed else None  # Front to back, every message counts as seen.
                for schema, channel, message in reader.iter_messages(wanted, log_time_order=self._indexed):
                    seen += 1
                    topic = Topic(channel.topic, schema.name if schema else "")
                    ros1 = channel.message_encoding == "ros1"
                    yield topic, Raw(message.log_time, message.data, ros1, topic.name)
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
        return (raw for _, raw in self._scan(topics) if raw.topic in topics)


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
                by_id = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
                self.counts: Counter[Topic] = Counter()
                for number, name, kind in database.execute("SELECT id, name, type FROM topics"):
                    self.counts[Topic(name, kind)] += by_id.get(number, 0)

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(f"{self._database.absolute().as_uri()}?immutable=1", uri=True))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            repair = "sqlite3's '.recover' and then 'ros2 bag reindex'"
            raise _unreadable(self._path, error, repair) from error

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
            self.counts = {
                Topic(name, info.connections[0].msgtype): info.msgcount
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
            for connection, recorded_ns, data in reader.messages(wanted):
                yield Raw(recorded_ns, bytes(data), True, connection.topic)


Storage = McapStorage | SqliteStorage | Ros1Storage
"""Each ``counts`` its messages by topic, and can ``read`` topics of which it has at least one."""


def _unreadable(path: Path, error: Exception, repair: str) -> SourceError:
    return SourceError(f"cannot read {path} ({error}); if it was cut off, repair it with {repair}")
