"""One source's evaluation or segmentation as a task that can be sent to another process."""

from __future__ import annotations

import hashlib
import logging
import shutil
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from dbnn_ros import __version__
from dbnn_ros.engine import Engine
from dbnn_ros.io.bag_source import node_outputs, other_image_topics
from dbnn_ros.io.bags import Bag, bag_files
from dbnn_ros.io.bundle import Bundle
from dbnn_ros.io.folders import related_folders
from dbnn_ros.io.model import load_model
from dbnn_ros.io.options import SourceOptions
from dbnn_ros.io.sources import open_source, split_spec
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.settings import BAYESIAN_METHODS, Settings
from dbnn_ros.workflows.evaluate import evaluate_source
from dbnn_ros.workflows.recorded import score_recorded
from dbnn_ros.workflows.segment import segment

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


@dataclass(frozen=True)
class Job(ABC):
    source: str
    options: SourceOptions
    bundle: Bundle
    settings: Settings

    @property
    def path(self) -> Path:
        return Path(split_spec(self.source)[0]).expanduser()

    def key(self) -> str:
        """Changes with anything that the result depends on, the files included."""
        related = related_folders(self.path, self.options) if self.path.exists() else []
        files = [_fingerprint(path) for path in (self.path, *related, self.options.label_classes)]
        task = replace(self, settings=replace(self.settings, threads=0))
        return hashlib.sha256(repr((__version__, task, files)).encode()).hexdigest()[:16]

    def is_intact(self) -> bool:
        """Whether an earlier run's result still stands. A camera's never does."""
        return not self.path.is_char_device()

    def _segmenter(self, method: str) -> Segmenter:
        settings = replace(self.settings, method=method)
        return Segmenter(_engine(self.bundle.path, self.bundle.digest, settings), settings)

    def run(self) -> dict[str, Any]:
        """The result, as JSON data."""
        with _ENGINE_LOCK:
            return self._work()

    @abstractmethod
    def _work(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class EvaluateJob(Job):
    methods: tuple[str, ...]

    def _work(self) -> dict[str, Any]:
        recorded, has_camera = {}, True
        if self.path.exists() and bag_files(self.path):
            bag, selection = Bag(self.path), split_spec(self.source)[1]
            for prefix in node_outputs(bag):
                recorded[f"recorded {prefix}"] = score_recorded(bag, prefix, self.options, selection)
            has_camera = not recorded or bool(other_image_topics(bag, self.options))
        result: dict[str, Any] = {"source": self.source, "refused_frames": 0, "tallies": {}, "moments": []}
        if has_camera:
            source = open_source(self.source, self.options)
            base = self._segmenter("dbnn" if set(self.methods) & set(BAYESIAN_METHODS) else "dnn")
            result = evaluate_source({method: base.fork(method=method) for method in self.methods}, source)
            result["engine"] = {
                "backend": base.engine.backend.name,
                "device": str(base.engine.backend.device),
            }
        else:
            _log.warning(f"{self.source} holds results and no camera, so only those are scored")
        result["tallies"] |= recorded
        return result


@dataclass(frozen=True)
class SegmentJob(Job):
    """With ``whole``, the output gets its name only once it is complete."""

    out: Path
    outputs: tuple[str, ...]
    whole: bool = False

    def is_intact(self) -> bool:
        return super().is_intact() and self.out.exists()

    def _work(self) -> dict[str, Any]:
        source = open_source(self.source, self.options)
        target = self.out.with_name(f"partial-{self.out.name}") if self.whole else self.out
        counts = segment(self._segmenter(self.settings.method), source, target, self.outputs)
        if self.whole:
            if self.out.is_dir():
                shutil.rmtree(self.out)
            target.replace(self.out)
        return dict(counts)
