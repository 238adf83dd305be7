"""Plays a source through the real node, and leaves a video and a picture of what came back."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from dbnn_ros.data.recordings.feed import Feed
from dbnn_ros.data.recordings.frames import Source
from dbnn_ros.data.recordings.video import VideoFile
from dbnn_ros.images.pictures import encode, panel
from dbnn_ros.outputs.top_down import beside
from dbnn_ros.ros.client.process import go_private, running_node
from dbnn_ros.ros.client.stand_in import StandIn, open_stand_in
from dbnn_ros.ros.messages import is_installed
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.conventions import TF_MESSAGE

_SHARES = ("confidence", "novelty", "hazard")

_log = logging.getLogger(__name__)


def demo(source: Source, out: Path, parameters: Mapping[str, Any] | None) -> str:
    """Returns a summary. With no ``parameters``, a node that is already running is used.

    The picture is of the frame with the most novelty, or for a bundle with none, the most uncertainty.
    """
    with ExitStack() as stack:
        check = None
        if parameters is not None:
            go_private()
            check = stack.enter_context(running_node({**source.settings, **parameters})).check
        stand_in = stack.enter_context(
            open_stand_in(outputs=("labels", "confidence", "epistemic"), check=check)
        )
        _log.info("waiting for the node")
        stand_in.wait_for_node()
        if stand_in.model_info.get("novelty"):
            stand_in.listen(("novelty", "hazard"))
        has_tf = {"tf", "tf_static"} & set(source.roles) and is_installed(TF_MESSAGE)
        placed = (parameters or {}).get("camera_height") or source.settings or has_tf
        if placed and "camera_info" in source.roles:
            stand_in.listen(("costmap_image",))
        else:
            _log.info("there is no view from above, which needs CameraInfo, and TF or camera_height")
        stand_in.wait(lambda: False, 0.5)  # The node sends nothing to a subscriber that it has yet to find.
        out.mkdir(parents=True, exist_ok=True)
        summary = _film(stand_in, source, out)
    (out / "summary.txt").write_text(summary + "\n", encoding="utf-8")
    return summary


def _picture(rgb: np.ndarray, images: dict[str, np.ndarray], classes: Classes, caption: str) -> np.ndarray:
    shares = {name: images[name] / np.float32(255) for name in _SHARES if name in images}
    labels, epistemic = images["labels"], images["epistemic"]
    picture = panel(rgb, labels, epistemic=epistemic, classes=classes, caption=caption, **shares)
    return beside(picture, images["costmap_image"]) if "costmap_image" in images else picture


def _film(stand_in: StandIn, source: Source, out: Path) -> str:
    info = stand_in.model_info
    classes = Classes.named(info["classes"], [tuple(colour) for colour in info["colours"]])
    feed = Feed(source, "demo", False, partial(stand_in.relay, topic=source.topic))
    statuses: list[dict[str, str]] = []
    pixels = np.zeros(256)
    best = -1.0
    # An interrupt is the way to end a live camera.
    with closing(VideoFile(out / "demo.mp4", source.rate)) as video, suppress(KeyboardInterrupt):
        for frame, rgb, _, _ in feed:
            images, status, _ = stand_in.exchange(frame, rgb)
            picture = _picture(rgb, images, classes, f"frame {frame.index}  {status['state']}")
            video.add(picture)
            is_ok = status["state"] == "ok"
            level = float(status.get("novel_share", status["mean_epistemic"])) if is_ok else 0
            if level > best:
                best = level
                (out / "demo.png").write_bytes(encode(picture, ".png"))
            pixels += np.bincount(images["labels"].ravel(), minlength=256)
            statuses.append(status)
    if not statuses:
        raise KeyboardInterrupt

    def values(key: str) -> list[float]:
        return [float(status[key]) for status in statuses if key in status]

    commonest = Counter(dict(zip(classes.names, pixels / pixels.sum(), strict=False))).most_common(5)
    states = Counter(status["state"] for status in statuses) + Counter(skipped=feed.refused)
    novel = values("novel_share")
    return "\n".join(
        [
            f"{len(statuses)} frames of {source.name} went through dbnn_node "
            f"({info['method']}, {info['backend']} on {info['device']})",
            f"  frames     {', '.join(f'{count} {state}' for state, count in states.items())}",
            f"  speed      {median(values('processing_ms')):.0f} ms and "
            f"{fmean(values('passes')):.2f} passes a frame",
            f"  classes    {', '.join(f'{name} {share:.0%}' for name, share in commonest)}",
            f"  epistemic  mean {fmean(values('mean_epistemic')):.3f} nats, "
            f"highest frame {max(values('mean_epistemic')):.3f}",
            f"  novel      {fmean(novel):.1%} of pixels, highest frame {max(novel):.1%}"
            if novel
            else "  novel      not measured: the bundle has no novelty model",
            f"  unknown    {fmean(values('unknown_share')):.1%} of pixels in the mask",
            f"  video      {out / 'demo.mp4'}",
            f"  picture    {out / 'demo.png'}",
        ]
    )
