"""Where ``dbnn segment`` puts its results: a bag, a video or a folder."""

from __future__ import annotations

import csv
import io
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dbnn_ros.data.recordings.bag_writer import BAG, BagWriter
from dbnn_ros.data.recordings.frames import Frame
from dbnn_ros.data.recordings.video import VideoFile
from dbnn_ros.images.pictures import encode, panel
from dbnn_ros.outputs.model_info import model_info
from dbnn_ros.outputs.registry import OUTPUTS, pictures
from dbnn_ros.outputs.status import Status
from dbnn_ros.outputs.top_down import camera_and_costmap
from dbnn_ros.pipeline import Result
from dbnn_ros.segmenter import Segmenter
from dbnn_ros.util.errors import DbnnError

DRAWN = ("costmap", "costmap_image")
"""Outputs in metres that a video or a folder holds as a picture, beside the camera's."""
_INFO, _TABLE = "model_info.json", "frames.csv"
OWN_ENTRIES = (*OUTPUTS, _INFO, _TABLE)
"""What a folder of results may hold of ours. Anything else in it is the user's."""
_NOT_OFFERED = (".bag", ".db3", ".avi", ".mkv", ".mov", ".webm", ".png", ".jpg")


class BagSink:
    """The node's topics, with each frame's header and recording time. CameraInfo comes along unasked."""

    def __init__(self, path: Path, segmenter: Segmenter, outputs: Sequence[str]) -> None:
        self._writer, self._segmenter = BagWriter(path), segmenter
        self._outputs = {name: OUTPUTS[name] for name in (*outputs, "camera_info")}
        self._started = False

    def add(self, frame: Frame, result: Result) -> None:
        segmenter, write = self._segmenter, self._writer.write
        header = BAG.header(frame.stamp_ns, frame.frame_id)
        when = frame.stamp_ns if frame.recorded_ns is None else frame.recorded_ns
        if not self._started:
            self._started = True
            labels = BAG.label_info(header, segmenter.classes.mask_names, segmenter.policy.min_confidence)
            write("/dbnn/label_info", labels, when, latched=True)
            write("/dbnn/model_info", BAG.text(model_info(segmenter)), when, latched=True)
        for name, output in self._outputs.items():
            if (message := output.message(BAG, header, result)) is not None:
                write(f"/dbnn/{name}", message, when, output.latched)
        write("/dbnn/status", BAG.status(header, "dbnn", Status.of_result(result)), when)

    def close(self) -> None:
        self._writer.close()


class VideoSink:
    def __init__(self, path: Path, rate: float) -> None:
        self._video = VideoFile(path, rate)

    def add(self, frame: Frame, result: Result) -> None:
        p, rgb, classes = result.prediction, result.rgb, result.classes
        if result.costmap:
            picture = camera_and_costmap(rgb, p.mask, classes, result.costmap)
        else:
            caption = f"frame {frame.index}  {p.state}"
            picture = panel(rgb, p.labels, p.confidence, p.epistemic, classes, caption, p.novelty, p.hazard)
        self._video.add(picture)

    def close(self) -> None:
        self._video.close()


class FolderSink:
    """A folder for each output (PNG, or NumPy files for nats), and a table of the frames."""

    def __init__(self, path: Path, segmenter: Segmenter, outputs: Sequence[str]) -> None:
        self._path, self._outputs = path, outputs
        for name in (*pictures(), *DRAWN):
            if (path / name).is_dir():
                shutil.rmtree(path / name)
        for name in outputs:
            (path / name).mkdir(parents=True)
        (path / _INFO).write_text(model_info(segmenter))
        self._file = (path / _TABLE).open("w", newline="", encoding="utf-8", errors="backslashreplace")
        self._table = csv.writer(self._file)

    def add(self, frame: Frame, result: Result) -> None:
        stem = frame.name
        if any((self._path / self._outputs[0] / f"{stem}{end}").exists() for end in (".png", ".npy")):
            stem = f"{stem}_{frame.index}"  # From a.jpg beside a.png.
        for name in self._outputs:
            if result.costmap and name in DRAWN:
                pixels = camera_and_costmap(
                    result.rgb, result.prediction.mask, result.classes, result.costmap
                )
            else:
                pixels = pictures()[name].pixels(result)
            if pixels.dtype == np.uint8:
                (self._path / name / f"{stem}.png").write_bytes(encode(pixels, ".png"))
            else:
                # When NumPy writes to a file itself, it hides the cause of a failure.
                np.save(buffer := io.BytesIO(), pixels)
                (self._path / name / f"{stem}.npy").write_bytes(buffer.getbuffer())
        row = {"name": as_text(stem), "stamp_ns": frame.stamp_ns, "frame_id": as_text(frame.frame_id)}
        row |= Status.of_result(result).pairs()
        if result.costmap:
            row["limited_by"] = as_text(str(result.costmap.limit))
        if not self._file.tell():
            self._table.writerow(row)
        self._table.writerow(row.values())

    def close(self) -> None:
        self._file.close()


Sink = BagSink | VideoSink | FolderSink


def as_text(cell: str) -> str:
    """A spreadsheet takes a cell that starts with one of these for a formula, unless a quote comes first."""
    return f"'{cell}" if cell.lstrip(" ").startswith(tuple("=+-@\t\r")) else cell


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
        return VideoSink(path, rate)
    return FolderSink(path, segmenter, outputs)
