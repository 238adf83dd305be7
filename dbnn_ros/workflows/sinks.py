"""Where ``dbnn segment`` puts its results: a bag, a video or a folder."""

from __future__ import annotations

import csv
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from dbnn_ros.errors import DbnnError
from dbnn_ros.io import bag_writer
from dbnn_ros.io.frames import Frame
from dbnn_ros.io.outputs import OUTPUTS, mask_names
from dbnn_ros.io.pictures import encode, panel
from dbnn_ros.io.video import VideoFile
from dbnn_ros.prediction import Prediction
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.status import Status, model_info

_INFO, _TABLE = "model_info.json", "frames.csv"
_NOT_OFFERED = (".bag", ".db3", ".avi", ".mkv", ".mov", ".webm", ".png", ".jpg")


class Sink(Protocol):
    def add(self, frame: Frame, rgb: np.ndarray, prediction: Prediction) -> None: ...

    def close(self) -> None: ...


class BagSink:
    """The node's topics, with each frame's header and recording time."""

    def __init__(self, path: Path, segmenter: Segmenter, outputs: Sequence[str]) -> None:
        self._writer = bag_writer.BagWriter(path)
        self._segmenter, self._outputs = segmenter, outputs
        self._started = False

    def add(self, frame: Frame, rgb: np.ndarray, prediction: Prediction) -> None:
        header = bag_writer.header(frame.stamp_ns, frame.frame_id)
        when = frame.stamp_ns if frame.recorded_ns is None else frame.recorded_ns
        classes, write, message = self._segmenter.classes, self._writer.write, bag_writer.message
        if not self._started:
            self._started = True
            names = [
                message("vision_msgs/msg/VisionClass", class_id=index, class_name=name)
                for index, name in enumerate(mask_names(classes))
            ]
            threshold = self._segmenter.policy.min_confidence
            labels = message("vision_msgs/msg/LabelInfo", header=header, class_map=names, threshold=threshold)
            write("/dbnn/label_info", labels, when, latched=True)
            info = message("std_msgs/msg/String", data=model_info(self._segmenter))
            write("/dbnn/model_info", info, when, latched=True)
        for name in self._outputs:
            pixels = OUTPUTS[name].make(prediction, rgb, classes)
            write(f"/dbnn/{name}", bag_writer.image(header, pixels, OUTPUTS[name].encoding), when)
        status = Status.of(prediction)
        write(
            "/dbnn/status",
            bag_writer.status(header, "dbnn", status.level, status.message, status.pairs()),
            when,
        )

    def close(self) -> None:
        self._writer.close()


class VideoSink:
    def __init__(self, path: Path, segmenter: Segmenter, rate: float) -> None:
        self._video, self._classes = VideoFile(path, rate), segmenter.classes

    def add(self, frame: Frame, rgb: np.ndarray, prediction: Prediction) -> None:
        p = prediction
        caption = f"frame {frame.index}  {p.state}"
        self._video.add(panel(rgb, p.labels, p.confidence, p.epistemic, self._classes, caption))

    def close(self) -> None:
        self._video.close()


class FolderSink:
    """A folder for each output (PNG, or NumPy files for nats), and a table of the frames."""

    def __init__(self, path: Path, segmenter: Segmenter, outputs: Sequence[str]) -> None:
        self._path, self._classes, self._outputs = path, segmenter.classes, outputs
        for name in OUTPUTS:
            if (path / name).is_dir():
                shutil.rmtree(path / name)
        for name in outputs:
            (path / name).mkdir(parents=True)
        (path / _INFO).write_text(model_info(segmenter))
        self._file = (path / _TABLE).open("w", newline="", encoding="utf-8")
        self._table = csv.writer(self._file)

    def add(self, frame: Frame, rgb: np.ndarray, prediction: Prediction) -> None:
        stem = frame.name
        if any((self._path / self._outputs[0] / f"{stem}{end}").exists() for end in (".png", ".npy")):
            stem = f"{stem}_{frame.index}"  # From a.jpg beside a.png.
        for name in self._outputs:
            pixels = OUTPUTS[name].make(prediction, rgb, self._classes)
            if pixels.dtype == np.uint8:
                (self._path / name / f"{stem}.png").write_bytes(encode(pixels, ".png"))
            else:
                np.save(self._path / name / f"{stem}.npy", pixels)
        row = {"name": stem, "stamp_ns": frame.stamp_ns, "frame_id": frame.frame_id} | Status.of(
            prediction
        ).pairs()
        if not self._file.tell():
            self._table.writerow(row)
        self._table.writerow(row.values())

    def close(self) -> None:
        self._file.close()


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse a place where results would destroy something."""
    if path.suffix.lower() in _NOT_OFFERED:
        raise DbnnError(f"cannot write {path.suffix} files; --out takes a .mcap, a .mp4 or a folder")
    is_file = path.suffix.lower() in (".mcap", ".mp4")
    if not path.exists() or (not is_file and path.is_dir() and not any(path.iterdir())):
        return
    if path.is_file() != is_file or not (is_file or (path / _INFO).is_file()):
        raise DbnnError(f"{path} exists and holds something other than results; choose another --out")
    if not overwrite:
        raise DbnnError(f"{path} exists; pass --overwrite to replace it")


def open_sink(path: Path, segmenter: Segmenter, outputs: Sequence[str], rate: float) -> Sink:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".mcap":
        return BagSink(path, segmenter, outputs)
    if path.suffix.lower() == ".mp4":
        return VideoSink(path, segmenter, rate)
    return FolderSink(path, segmenter, outputs)
