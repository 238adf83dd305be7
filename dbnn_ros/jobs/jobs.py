"""One source's evaluation or segmentation as a task that can be sent to another process."""

from __future__ import annotations

import hashlib
import logging
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from dbnn_ros.data.recordings.bag_source import node_outputs, other_image_topics
from dbnn_ros.data.recordings.bags import Bag, bag_files
from dbnn_ros.data.recordings.folders import related_folders
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.data.recordings.opening import open_source, split_spec
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.engine import Engine
from dbnn_ros.evaluation.caveats import of_mapping
from dbnn_ros.evaluation.compare import evaluate_source
from dbnn_ros.evaluation.recorded import score_recorded
from dbnn_ros.evaluation.records import SourceResult
from dbnn_ros.io.model import load_model
from dbnn_ros.io.store import Bundle
from dbnn_ros.jobs.segment import Counts, segment
from dbnn_ros.jobs.sinks import OWN_ENTRIES
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import Settings
from dbnn_ros.settings.geometry import GeometrySettings
from dbnn_ros.settings.specs import host_method
from dbnn_ros.util.atomic import replace_folder
from dbnn_ros.util.conventions import ODOMETRY, TF_MESSAGE
from dbnn_ros.util.version import __version__

R = TypeVar("R", SourceResult, Counts)

# A worker with several threads shares one engine, which serves one of them at a time.
_ENGINE_LOCK = threading.Lock()

_log = logging.getLogger(__name__)


@lru_cache(maxsize=1)
def _engine(bundle: Path, digest: str, settings: Settings) -> Engine:
    """Kept between a worker's tasks; ``digest`` retires it when the bundle changes."""
    return Engine.start(load_model(bundle), settings)


def _fingerprint(path: Path | None) -> list[tuple[str, int, int]]:
    if path is None or not path.exists():
        return []
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _linked_fingerprints(source: Path, self_mask: str) -> list[list[tuple[str, int, int]]]:
    """Of what a folder links to, and of the self mask."""
    paths = sorted(entry for entry in source.iterdir() if entry.is_symlink()) if source.is_dir() else []
    paths += [Path(self_mask).expanduser()] if self_mask else []
    return [[(str(path.resolve()), 0, 0), *_fingerprint(path)] for path in paths]


@dataclass(frozen=True)
class Job(ABC, Generic[R]):
    source: str
    options: SourceOptions
    bundle: Bundle
    settings: Settings

    @property
    def path(self) -> Path:
        return Path(split_spec(self.source)[0]).expanduser()

    def key(self) -> str:
        """Changes with anything that the result depends on, the files and the release included."""
        related: list[Path] = related_folders(self.path, self.options) if self.path.exists() else []
        files = [_fingerprint(path) for path in (self.path, *related, self.options.label_classes)]
        files += _linked_fingerprints(self.path, self.settings.self_mask)
        task = replace(self, settings=replace(self.settings, threads=0, prefer_gpu=False))
        return hashlib.sha256(repr((__version__, task, files)).encode()).hexdigest()[:16]

    def is_intact(self) -> bool:
        """Whether an earlier run's result still stands. A camera's never does."""
        return not self.path.is_char_device()

    def _segmenter(self, method: str) -> Segmenter:
        settings = replace(self.settings, method=method)
        return Segmenter(_engine(self.bundle.path, self.bundle.digest, settings), settings)

    def run(self) -> R:
        """The result, as JSON data."""
        with _ENGINE_LOCK:
            return self._work()

    @abstractmethod
    def _work(self) -> R: ...


@dataclass(frozen=True)
class EvaluateJob(Job[SourceResult]):
    """``geometry`` has the settings under which a bag with TF is driven."""

    methods: tuple[str, ...]
    geometry: dict[str, Any]

    @property
    def is_bag(self) -> bool:
        return self.path.exists() and bool(bag_files(self.path))

    def grouping(self) -> Grouping | None:
        """How the source's labels match the model's classes, if it has labels. A bag is not read for this."""
        if self.is_bag:
            return self.options.label_reader().grouping if self.options.label_topic else None
        return None if self.path.is_char_device() else open_source(self.source, self.options).grouping

    def _open(self, bag: Bag | None) -> tuple[Source, GeometrySettings | None]:
        """The geometry is None unless the source can be placed on the ground."""
        if bag and (bag.of_kind(TF_MESSAGE, ODOMETRY) or self.geometry.get("camera_height")):
            source = open_source(self.source, replace(self.options, geometry=True))
            if "camera_info" in source.roles:
                return source, GeometrySettings(**self.geometry)
        return open_source(self.source, self.options), None

    def _work(self) -> SourceResult:
        bag, selection = Bag(self.path) if self.is_bag else None, split_spec(self.source)[1]
        recorded, has_camera, safe = {}, True, self.bundle.manifest.policy(self.settings).safe
        if bag:
            for prefix in node_outputs(bag):
                recorded[f"recorded {prefix}"] = score_recorded(bag, prefix, self.options, selection, safe)
            has_camera = not recorded or bool(other_image_topics(bag, self.options))
        result: SourceResult = {"source": self.source, "refused_frames": 0, "tallies": {}, "moments": []}
        if has_camera:
            source, geometry = self._open(bag)
            base = self._segmenter(host_method(self.methods))
            forks, backend = {name: base.fork(method=name) for name in self.methods}, base.engine.backend
            result = evaluate_source(forks, source, geometry)
            result["engine"] = {"backend": backend.name, "device": str(backend.device)}
        else:
            _log.warning(f"{self.source} holds results and no camera, so only those are scored")
        result["tallies"] |= recorded
        if grouping := self.grouping():
            result["titles"] = {str(index): title for index, title in grouping.titles.items()}
            result["warnings"] = list(of_mapping(grouping, self.bundle.manifest.classes, safe))
        return result


@dataclass(frozen=True)
class SegmentJob(Job[Counts]):
    """With ``whole``, or where it replaces an earlier one, the output gets its name only once it is complete.

    ``geometry`` has its settings.
    """

    out: Path
    outputs: tuple[str, ...]
    whole: bool
    geometry: dict[str, Any]

    def is_intact(self) -> bool:
        return super().is_intact() and self.out.exists()

    def _work(self) -> Counts:
        source = open_source(self.source, self.options)
        apart = self.whole or (self.out.is_file() or (self.out.is_dir() and any(self.out.iterdir())))
        out = self.out.resolve() if apart else self.out
        target = out.with_name(f"partial-{out.name}") if apart else out
        geometry = GeometrySettings().changed(**{**source.settings, **self.geometry})
        counts = segment(self._segmenter(self.settings.method), source, target, self.outputs, geometry)
        if apart and out.is_dir():
            replace_folder(out, target, OWN_ENTRIES)
        elif apart:
            target.replace(out)
        return counts
