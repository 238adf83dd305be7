"""Plays a source through the real node, and leaves a video and a picture of what came back."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from dbnn_ros.io.classes import Classes
from dbnn_ros.io.frames import Source
from dbnn_ros.io.pictures import encode, panel
from dbnn_ros.io.video import VideoFile
from dbnn_ros.ros.player import Player, open_player
from dbnn_ros.ros.process import go_private, running_node
from dbnn_ros.workflows.playback import Playback

_log = logging.getLogger(__name__)


def demo(source: Source, out: Path, parameters: Mapping[str, Any] | None) -> str:
    """Returns a summary. With no ``parameters``, a node that is already running is used.

    The picture is of the most novel frame.
    """
    with ExitStack() as stack:
        check = None
        if parameters is not None:
            go_private()
            check = stack.enter_context(running_node(parameters)).check
        player = stack.enter_context(open_player(outputs=("labels", "confidence", "epistemic"), check=check))
        _log.info("waiting for the node")
        player.wait_for_node()
        out.mkdir(parents=True, exist_ok=True)
        summary = _film(player, source, out)
    (out / "summary.txt").write_text(summary + "\n", encoding="utf-8")
    return summary


def _film(player: Player, source: Source, out: Path) -> str:
    info = player.model_info
    classes = Classes.named(info["classes"], [tuple(colour) for colour in info["colours"]])
    video, playback = VideoFile(out / "demo.mp4", source.rate), Playback(source, "demo", warm=False)
    statuses: list[dict[str, str]] = []
    pixels = np.zeros(256)
    best = -1.0
    try:
        with suppress(KeyboardInterrupt):  # The way to end a live camera.
            for frame, rgb, _, _ in playback:
                images, status, _ = player.exchange(frame, rgb)
                confidence = images["confidence"] / np.float32(255)
                caption = f"frame {frame.index}  {status['state']}"
                picture = panel(rgb, images["labels"], confidence, images["epistemic"], classes, caption)
                video.add(picture)
                novelty = float(status.get("mean_epistemic", 0)) if status["state"] == "ok" else 0
                if novelty > best:
                    best = novelty
                    (out / "demo.png").write_bytes(encode(picture, ".png"))
                pixels += np.bincount(images["labels"].ravel(), minlength=256)
                statuses.append(status)
    finally:
        video.close()
    if not statuses:
        raise KeyboardInterrupt

    def values(key: str) -> list[float]:
        return [float(status[key]) for status in statuses if key in status]

    shares = Counter(dict(zip(classes.names, pixels / pixels.sum(), strict=False))).most_common(5)
    states = Counter(status["state"] for status in statuses) + Counter(skipped=playback.refused)
    return "\n".join(
        [
            f"{len(statuses)} frames of {source.name} went through dbnn_node "
            f"({info['method']}, {info['backend']} on {info['device']})",
            f"  frames     {', '.join(f'{count} {state}' for state, count in states.items())}",
            f"  speed      {median(values('processing_ms')):.0f} ms and "
            f"{fmean(values('passes')):.2f} passes a frame",
            f"  classes    {', '.join(f'{name} {share:.0%}' for name, share in shares)}",
            f"  epistemic  mean {fmean(values('mean_epistemic')):.3f} nats, "
            f"highest frame {max(values('mean_epistemic')):.3f}",
            f"  unknown    {fmean(values('unknown_share')):.1%} of pixels in the mask",
            f"  video      {out / 'demo.mp4'}",
            f"  picture    {out / 'demo.png'}",
        ]
    )
