"""A robot that obeys the limit touches nothing that it could see, arrives, and keeps its route open."""

from dataclasses import replace

import numpy as np
import pytest
from simulator import judge
from simulator.__main__ import figures, picture
from simulator.episodes import KINDS, draw

from dbnn_ros.costmap.occupancy import SENSORS
from dbnn_ros.costmap.update import CostmapUpdate


@pytest.fixture(scope="module")
def seeds():
    kinds = [draw(seed).kind for seed in range(200)]
    return {kind: [seed for seed, found in enumerate(kinds) if found == kind][:3] for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_episodes_of_each_kind(kind, seeds):
    outcomes = [judge.run(seed) for seed in seeds[kind]]
    assert [outcome.failure for outcome in outcomes] == [""] * 3
    assert figures(outcomes)[2] < 1.5


RARE = {
    "a car on a hill": 41441,
    "a doubtful person walks up": 50412,
    "a crossing that ranging noise hides": 51178,
    "a slow crossing in a bend that tightens": 60811,
    "a box in a bend that tightens": 61726,
    "a crossing car that 16 rings break into pieces": 61980,
    "a crossing car behind a planar lidar's strikes on the ground": 72073,
    "a crest that 16 rings take for an edge": 74042,
    "a runner beside the view, among stray readings": 201742,
    "a doubtful person at the picture's side": 101877,
    "a crossing car whose range jumps": 105090,
    "a crossing car that is never sure to move": 301034,
    "a walker of whom 16 rings find now more and now less": 120370,
    "marks that someone left where the robot now stands": 123135,
    "a step whose face has passed under the lidar's view": 300304,
    "a walker whose new cells make a second track": 313586,
    "a child whom 16 rings find and lose": 600492,
}


@pytest.mark.parametrize("seed", RARE.values(), ids=RARE)
def test_rare_episodes(seed):
    assert judge.run(seed).failure == ""


@pytest.mark.parametrize(("seed", "sensor", "most"), [(311, "camera", 0), (787, "points", 30)])
def test_the_walls_of_a_corridor_seldom_seem_to_move(seed, sensor, most, monkeypatch):
    """A track that is not there stops no robot here, but under Nav2 it holds one that must pass close by."""
    step, frames = judge.Node.step, []

    def counted(*given):
        update = step(*given)
        frames.append(SENSORS.index(sensor) in update.moving["sensor"])
        return update

    monkeypatch.setattr(judge.Node, "step", counted)
    assert judge.run(seed).kind == "side corridor" and len(frames) > 50 and sum(frames) <= most


@pytest.mark.parametrize(
    "kind", ["obstacle", "stairwell", "someone stands", "approaching", "leader", "crossing"]
)
def test_the_judge_fails_a_robot_that_never_brakes_and_draws_it(kind, monkeypatch):
    monkeypatch.setattr(CostmapUpdate, "speed_limit", property(lambda update: update.settings.max_speed))
    some = (seed for seed in range(100) if draw(seed).kind == kind)
    crashed = next(outcome for outcome in map(judge.run, some) if outcome.contact)
    assert crashed.failure.startswith("drove into") and picture(crashed).std() > 20


def test_the_judge_fails_a_robot_that_never_moves(seeds, monkeypatch):
    monkeypatch.setattr(CostmapUpdate, "speed_limit", property(lambda update: 0.01))
    assert judge.run(seeds["open road"][0]).failure.startswith("held by")


def test_the_judge_fails_a_costmap_that_closes_the_route(seeds, monkeypatch):
    step = judge.Node.step

    def with_free_as_lethal(*given):
        update = step(*given)
        costs = update.costmap.costs
        return replace(update, costmap=update.costmap._replace(costs=np.where(costs == 0, 100, costs)))

    monkeypatch.setattr(judge.Node, "step", with_free_as_lethal)
    assert judge.run(seeds["doorway"][0]).failure.startswith("no route")
