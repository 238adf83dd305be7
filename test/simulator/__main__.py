"""Runs many episodes, prints their figures, and draws each failure. The status is 1 if a target is missed."""

import argparse
import os
import sys
import textwrap
from collections import defaultdict
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from dbnn_ros.outputs.top_down import camera_and_costmap
from dbnn_ros.util.classes import CAMVID
from dbnn_ros.util.threads import limit_threads
from simulator.episodes import KINDS, draw
from simulator.judge import run
from simulator.scene import FAR


def describe(episode):
    s, rig = episode.settings, episode.rig
    sensor = " and ".join(["depth"] * bool(rig.depth) + [f"{rig.rings} rings"] * bool(rig.rings)) or "camera"
    return f"{episode.seed} {episode.kind}, {sensor}, {s.robot_width:.2f} m wide at {s.max_speed:.1f} m/s"


def picture(outcome):
    """The last frame and costmap, over the true scene from above and the speed (white) beside the limit
    (blue)."""
    episode, (update, prediction, scene) = draw(outcome.seed), outcome.last
    colours = np.array(CAMVID.colours, np.uint8)[prediction.labels]
    top = camera_and_costmap(colours, prediction.mask, CAMVID, update)
    time, metres, speed, limit = np.array([row[:4] for row in outcome.trace]).T
    below = np.zeros((330, top.shape[1], 3), np.uint8)
    way = np.stack(episode.route.at(metres)[:2])
    scale = 150 / (np.ptp(way, axis=1).max() / 2 + episode.sight)

    def line(x, y, colour, closed=False):
        cv2.polylines(below, [np.int32(np.c_[x, y])], closed, colour, 1, cv2.LINE_AA)

    for places, colour in [(way, (255, 255, 255))] + [
        (box.outline(FAR), (255, 90, 90)) for box in scene.boxes
    ]:
        x, y = (places - (way.min(axis=1) + way.max(axis=1))[:, None] / 2) * scale
        line(180 + x, 190 - y, colour, places is not way)
    below[:, 360:] = 20
    for values, colour in ((limit, (80, 200, 255)), (speed, (255, 255, 255))):
        line(
            370 + time / max(time[-1], 1) * (top.shape[1] - 380),
            260 - 170 * values / episode.settings.max_speed,
            colour,
        )
    below[:50] = 0
    for row, text in enumerate(textwrap.wrap(f"{describe(episode)}: {outcome.failure}", 100)):
        cv2.putText(
            below, text, (6, 18 + 20 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255), 1, cv2.LINE_AA
        )
    return np.vstack([top, below])


def _judge(job):
    seed, folder = job
    limit_threads(1)
    outcome = run(seed)
    if outcome.failure:
        print(f"{describe(draw(seed))}: {outcome.failure}", flush=True)
        cv2.imwrite(str(folder / f"{seed}.png"), picture(outcome)[..., ::-1])
    outcome.last, outcome.trace = (), []
    return outcome


def figures(outcomes):
    """Contacts, the share that arrives, their time over the oracle's, and the routes that were closed."""
    arrived = [o for o in outcomes if o.arrived and not o.contact]
    ratio = sum(o.seconds for o in arrived) / max(sum(o.oracle_seconds for o in arrived), 1e-9)
    closed = sum(o.failure.startswith("no route") for o in outcomes)
    return sum(bool(o.contact) for o in outcomes), len(arrived) / len(outcomes), ratio, closed


def main():
    parser = argparse.ArgumentParser(prog="./run judge", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--kind", choices=KINDS, help="run only episodes of this kind")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument(
        "--out", type=Path, default=Path("judge_failures"), help="the folder for the pictures"
    )
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    seeds = (seed for seed in count(given.first) if given.kind in (None, draw(seed).kind))
    jobs, kinds = [(seed, given.out) for seed in islice(seeds, given.episodes)], defaultdict(list)
    with get_context("fork").Pool(given.workers) as pool:
        outcomes = list(pool.imap_unordered(_judge, jobs))
    for outcome in outcomes:
        kinds[outcome.kind].append(outcome)
    print(f"{'':16}Episodes  Contacts  Arrivals  Time over the oracle's  Routes closed  Excused")
    for kind, some in (*sorted(kinds.items()), ("all", outcomes)):
        row = kind, len(some), *figures(some), sum(outcome.excused for outcome in some)
        print("{:16}{:8}{:10}{:10.1%}{:24.2f}{:15}{:9}".format(*row))
    contacts, arrivals, ratio, closed = figures(outcomes)
    return int(contacts > 0 or closed > 0 or arrivals < 0.98 or ratio > 1.2)


if __name__ == "__main__":
    sys.exit(main())
