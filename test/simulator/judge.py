"""Drives an episode by the speed limit alone, and says what came of it.

The driver follows its route whatever lies on it. It brakes no harder than ``deceleration``, and hears of a
limit only after the frame's latency and all of ``reaction_time``. If it is held for long, it backs up once
in a while, as Nav2's recovery does. The *oracle* is the same driver with a limit from the truth.
"""

from collections import deque
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from dbnn_ros import Prediction
from simulator.episodes import draw
from simulator.scene import CAR, FAR, PERSON, ROAD, TREE, pose
from simulator.sensors import FOCAL, SIZE, UNNAMED, Node, predicted, with_edge_errors

TICK = 1 / 30
_STANDING = 0.05
"""Metres a second under which the robot stands, and a contact is the other's doing."""
_NOTICE = 0.5
"""Seconds for which someone must have been seen to cross before the robot answers for meeting them."""
_PATIENCE = 3.0
"""Seconds after which a driver that is held backs up to look."""
_LONGEST_CLOSURE = 1.5
"""Seconds for which the costmap may close a route that exists, since a blot can last for one."""


@dataclass
class Outcome:
    """``contact`` names what the robot drove into, if that was its fault. It is ``excused`` for someone who
    stepped before it too soon after coming into view. ``closed`` is the longest time for which the costmap
    had no route though there was one.
    """

    seed: int
    kind: str
    contact: str = ""
    excused: bool = False
    seconds: float = FAR
    oracle_seconds: float = FAR
    closed: float = 0.0
    cause: str = ""
    trace: list = field(default_factory=list, repr=False)
    last: tuple = field(default=(), repr=False)

    @property
    def arrived(self):
        return self.seconds < FAR

    @property
    def failure(self):
        if self.contact:
            return f"drove into {self.contact}"
        if not self.arrived:
            return f"held by {self.cause}"
        return f"no route for {self.closed:.1f} s" if self.closed > _LONGEST_CLOSURE else ""


class Drive:
    """The truth: where the robot and everything else is."""

    def __init__(self, episode):
        self.episode, self.settings = episode, episode.settings
        self.time = self.metres = self.turned = self.dive = 0.0
        self.speed = 0.0 if episode.reverses else episode.settings.max_speed
        self.back_to = -episode.reverses if episode.reverses else None
        self.recovering, self.held = False, 0.0
        self.clocks = [0.0] * len(episode.movers)
        self.nod = np.random.default_rng(episode.seed).uniform(3, 10)

    def pose(self):
        e, s = self.episode, self.settings
        x, y, heading = e.route.at(self.metres)
        if abs(self.metres - e.route.spin) < 0.05:
            heading = e.route.at(e.route.spin - 0.06)[2] + self.turned
        rear, front = (
            (e.scene.height(x + side * s.robot_width / 2) for side in (-1, 1)) if e.kind == "ramp" else (0, 0)
        )
        nod = e.pitching * (np.sin(self.nod * self.time) * abs(self.speed) / s.max_speed + self.dive) / 2
        return pose(x, y, (rear + front) / 2, heading, nod - np.arctan2(front - rear, s.robot_width))

    def mover_box(self, index, later=0.0):
        mover = self.episode.movers[index]
        box = self.episode.route.box(*mover.place(self.clocks[index] + later), **mover.shape)
        ground = self.episode.scene.height(box.x)
        return replace(box, bottom=box.bottom + ground - 0.1 * (not box.bottom), top=box.top + ground)

    def scene(self):
        scene = self.episode.scene
        return replace(scene, boxes=[*map(self.mover_box, range(len(self.clocks))), *scene.boxes])

    def advance(self, limit):
        e, s = self.episode, self.settings
        wanted = limit * (limit > s.crawl_speed)
        if self.back_to is not None:
            room = max(self.metres - self.back_to, 0)
            wanted = -min(s.max_speed / 2 if self.recovering else wanted, np.sqrt(s.deceleration * room))
            if room < 0.02 or (abs(self.speed) < 1e-6 and self.metres < -0.1 and not self.recovering):
                self.back_to, self.recovering, self.held = None, False, 0.0
        elif self.turned < np.pi / 2:
            room = max(e.route.spin - self.metres, 0)
            wanted = min(wanted, np.sqrt(s.deceleration * room)) * (room > 0.03)
            self.turned = min(self.turned + TICK * (room <= 0.03), np.pi / 2)
        change = np.clip(wanted - self.speed, -s.deceleration * TICK, s.deceleration * TICK)
        self.metres += (self.speed + change / 2) * TICK
        self.speed += change
        self.dive += 0.2 * (-change / (s.deceleration * TICK) - self.dive)
        self.time += TICK
        self.held = self.held + TICK if abs(self.speed) < _STANDING and not 0 < self.turned < np.pi / 2 else 0
        for index, mover in enumerate(e.movers):
            # Nobody walks into a robot: one who meets it waits there until it is time to leave.
            self.clocks[index] += TICK * bool(self.clocks[index] or self.metres >= mover.trigger)
            if e.kind == "approaching":
                self._stop_short(index)

    def _stop_short(self, index):
        mover, nearest = self.episode.movers[index], self.metres + self.settings.robot_front + 0.15
        if self.clocks[index] < mover.plan[1, 0] and mover.place(self.clocks[index])[0] < nearest:
            here, plan = mover.place(self.clocks[index] - TICK)[0], mover.plan.copy()
            plan[1:] += [self.clocks[index] - plan[1, 0], here - plan[1, 1], 0]
            self.episode = replace(self.episode, movers=[replace(mover, plan=plan)])

    def bumper(self, metres):
        """x and y of points across the leading end, for each of these places on the route."""
        s, (x, y, heading) = self.settings, self.episode.route.at(np.asarray(metres))
        end = -s.robot_rear if self.speed < 0 or self.back_to is not None else s.robot_front
        across, cos, sin = (
            np.linspace(-0.5, 0.5, 15)[:, None] * s.robot_width,
            np.cos(heading),
            np.sin(heading),
        )
        return x + end * cos - across * sin, y + end * sin + across * cos

    def is_solid(self, box):
        return box.bottom < self.episode.scene.height(box.x) + self.settings.robot_height

    def touched(self):
        """The index of the box that the leading end is in, -1 for the barrier, or None."""
        x, y = self.bumper([self.metres])
        for index, box in enumerate(self.scene().boxes):
            if self.is_solid(box) and box.covers(x, y).any():
                return index
        is_edge = len(self.episode.scene.ground) > 2 and x.max() > self.episode.barrier
        return -1 if is_edge else None

    def true_limit(self):
        """The stopping rule on the true route, with what others will do until the robot could stand."""
        e, s = self.episode, self.settings
        way = np.arange(0, e.sight + s.stop_margin, 0.05)
        x, y = self.bumper(self.metres + way * (1 if self.back_to is None else -1))
        blocked = (x > e.barrier).any(axis=0) & (len(e.scene.ground) > 2)
        later = np.linspace(0, s.reaction_time + e.latency + abs(self.speed) / s.deceleration, 5)
        movers = [self.mover_box(index, t) for index in range(len(e.movers)) for t in later]
        for box in filter(self.is_solid, [*movers, *e.scene.boxes]):
            blocked |= box.covers(x, y).any(axis=0)
        blocked &= (self.metres + way < e.route.spin) | (self.turned > 0)
        room = max(way[blocked.argmax()] - s.stop_margin, 0) if blocked.any() else FAR
        lag = s.deceleration * (s.reaction_time + e.latency)
        return min(np.sqrt(lag**2 + 2 * s.deceleration * room) - lag, s.max_speed)


class Senses:
    """Makes each frame, with the model's errors and the faults, and runs it through the node."""

    def __init__(self, episode):
        self.episode, self.node = episode, Node(episode.rig, episode.settings)
        if episode.seed % 4 == 3:
            self.node.pipeline.segmenter.classes = UNNAMED
        self.random = np.random.default_rng([episode.seed, 1])
        self.frames, self.origin = 0, np.eye(4)
        self.fault, self.fault_ends, self.blot = "", 0.0, None
        self.prediction, self.repeats = None, 0
        self.seen = set()
        """The boxes that the newest frame or scan shows."""

    def _odometry(self, stamp, true):
        if self.episode.odometry_is_planar:
            true = pose(*true[:2, 3], yaw=np.arctan2(true[1, 0], true[0, 0]))
        self.node.hear_odometry(stamp, self.origin @ true)

    def _draw_fault(self, now):
        e, random = self.episode, self.random
        if now > self.fault_ends:
            self.fault = ""
            if now > 0.5 and random.random() < e.fault_rate * e.period:
                self.fault = random.choice(
                    ["covered", "late", "jump", "dead", "frozen", "blot", "blot", "blot"]
                )
                lasts = {"blot": 1.0, "frozen": 1.0, "dead": 0.3, "covered": 0.2}.get(self.fault, 0)
                self.fault_ends, self.blot = now + lasts * random.random(), None
                if self.fault == "jump":
                    x, y = random.choice([-1, 1], 2) * random.uniform(5, 50, 2)
                    self.origin = pose(x, y, yaw=random.uniform(-3, 3))

    def _labels(self, labels, depth):
        """A blot stays at its place in the picture, and is up to 12 cm across."""
        labels = with_edge_errors(labels, self.episode.edge_error, self.random)
        if self.fault == "blot":
            self.blot = self.blot or (
                self.random.integers(60, 120),
                self.random.integers(20, 140),
                self.random.random(),
            )
            row, column, share = self.blot
            side = int(min(0.12 * share * FOCAL / depth[row, column], 8))
            labels[row - side : row, column : column + side] = TREE
        return labels

    def frame(self, drive, earlier):
        """``earlier`` is the pose and the scene at the time when the range sensors fired."""
        e, rig, random, node = self.episode, self.episode.rig, self.random, self.node
        stamp, robot, scene = round((100 + drive.time) * 1e9), drive.pose(), drive.scene()
        self._draw_fault(drive.time)
        depth, labels, struck = rig.look(scene, robot)
        self.seen = set(np.flatnonzero(np.bincount(struck[struck >= 0]) >= 12))
        if self.frames % e.range_every == 0 and (rig.depth or rig.rings):
            fired, then, before = earlier if self.fault != "jump" else (drive.time, robot, scene)
            taken = round((100 + fired) * 1e9)
            self._odometry(taken, then)
            if rig.depth:
                metres = depth if taken == stamp else rig.look(before, then)[0]
                node.hear_depth(
                    taken,
                    rig.noisy(np.where((metres < rig.depth) & (self.fault != "dead"), metres, 0), random),
                )
            if rig.rings:
                points, struck = rig.scan(before, then, random)
                node.hear_cloud(taken, points[:, : 0 if self.fault == "dead" else None])
                self.seen |= set(np.flatnonzero(np.bincount(struck[struck >= 0]) >= 4))
        self._odometry(stamp, robot)
        self.frames += 1
        self.repeats = self.repeats + 1 if self.fault == "frozen" else 0
        if not self.repeats:
            self.prediction = predicted(self._labels(labels, depth), e.probability)
        prediction = replace(self.prediction, repeats=self.repeats, frozen=self.repeats >= 5)
        if self.fault == "covered":
            prediction = Prediction.fault("covered", "dark", 11, SIZE, 0)
        return node.step(stamp - round(1.5e9) * (self.fault == "late"), prediction, e.latency)


def _loop(drive, limit_now, longest):
    """Yields after every tick. ``limit_now`` is asked once a frame."""
    e, s = drive.episode, drive.settings
    every, limit, coming = round(e.period / TICK), abs(drive.speed), deque()
    for tick in range(round(longest / TICK)):
        if tick % every == 0:
            coming.append((drive.time + e.latency + s.reaction_time - e.period, limit_now()))
        # A limit that falls due within this tick holds for all of it.
        while coming and coming[0][0] < drive.time + TICK:
            limit = coming.popleft()[1]
        drive.advance(limit)
        yield


def oracle_seconds(episode):
    drive = Drive(episode)
    for _ in _loop(drive, drive.true_limit, 90):
        if drive.metres >= episode.goal and drive.back_to is None:
            return drive.time
    raise AssertionError(f"episode {episode.seed} has no way to its goal")


def has_route(drive, update, origin):
    """Whether the costmap, with the true walls, leaves a disc of the robot's width a way along its route."""
    e, s, costmap = drive.episode, drive.settings, update.costmap
    ahead = min(e.goal, drive.metres + 0.6 * s.max_range)

    def cells(x, y):
        places = origin[:2, :2] @ np.stack([x, y]) + origin[:2, 3:]
        return np.floor((places.T - costmap.origin) / costmap.resolution).astype(np.int32)

    free = np.uint8(costmap.costs != 100)
    for box in filter(drive.is_solid, e.scene.boxes):
        cv2.fillPoly(free, [cells(*box.outline(FAR))], (0,))
    room = cv2.distanceTransform(free, cv2.DIST_L2, 3) * costmap.resolution
    regions = cv2.connectedComponents(np.uint8(room > s.robot_width / 2))[1]
    columns, rows = cells(*e.route.at(np.array([drive.metres, ahead]))[:2]).T
    start, end = regions[rows, columns]
    # A mark may lie on the very place that is aimed at, so any place near it will do.
    near = round(1.5 * s.robot_width / costmap.resolution)
    return bool(start) and (
        start == end
        or start in regions[rows[1] - near : rows[1] + near, columns[1] - near : columns[1] + near]
    )


def run(seed):
    episode = draw(seed)
    outcome = Outcome(seed, episode.kind, oracle_seconds=oracle_seconds(episode))
    drive, senses, s = Drive(episode), Senses(episode), episode.settings
    past = deque([(0.0, drive.pose(), drive.scene())], maxlen=round(episode.range_lag / TICK) + 1)
    seen_for, stoppable, closed_since = {}, {}, None

    def limit_now():
        nonlocal closed_since
        update = senses.frame(drive, past[0])
        for index in senses.seen - {index for index, clock in enumerate(drive.clocks) if not clock}:
            seen_for[index] = seen_for.get(index, 0) + episode.period
            if seen_for[index] > _NOTICE:  # The robot answers for what happens once it could have stopped.
                halt = s.reaction_time + episode.latency + abs(drive.speed) / s.deceleration
                stoppable.setdefault(index, drive.time + halt)
        if senses.frames % 3 == 0 and not update.problem and senses.fault != "late":
            exists = drive.metres < episode.goal and not any(map(in_the_way, range(len(episode.movers))))
            is_open = not exists or has_route(drive, update, senses.origin)
            closed_since = None if is_open else closed_since or drive.time
            outcome.closed = max(outcome.closed, drive.time - (closed_since or drive.time))
        outcome.cause, outcome.last = (
            update.problem or str(update.limit),
            (update, senses.prediction, drive.scene()),
        )
        outcome.trace.append(
            (drive.time, drive.metres, drive.speed, update.speed_limit, senses.fault, outcome.cause)
        )
        return update.speed_limit

    def in_the_way(index):
        metres, left = drive.episode.movers[index].place(drive.clocks[index])
        crosses = episode.kind == "crossing" and drive.clocks[index] < episode.movers[index].plan[-1, 0]
        return abs(left) < s.robot_width + 3.5 * crosses + 1 and 0 < metres - drive.metres < s.max_range

    for _ in _loop(drive, limit_now, 2 * outcome.oracle_seconds + 20):
        past.append((drive.time, drive.pose(), drive.scene()))
        index = drive.touched() if abs(drive.speed) > _STANDING else None
        if index is not None:
            crosses = episode.kind == "crossing" and index == 0
            if not crosses or (drive.time >= stoppable.get(index, FAR) and _is_ahead(drive)):
                box = drive.scene().boxes[index] if index >= 0 else None
                what = (
                    {PERSON: "a person", CAR: "a car", ROAD: "an unlabelled box"}.get(box.label, "a box")
                    if box
                    else "an edge"
                )
                outcome.contact = f"{what} at {abs(drive.speed):.1f} m/s"
                break
            outcome.excused |= _is_ahead(drive)
        if drive.metres >= episode.goal and drive.back_to is None and not outcome.arrived:
            outcome.seconds = drive.time
        if outcome.arrived and (
            episode.barrier == FAR or drive.held > 1 or drive.time > outcome.seconds + 12
        ):
            break
        has_turned = 0 <= drive.metres - episode.route.spin + 0.05 < episode.blind_distance + 0.4
        if drive.held > _PATIENCE and not has_turned and not any(map(in_the_way, range(len(episode.movers)))):
            drive.back_to, drive.recovering, drive.held = (
                drive.metres - episode.blind_distance - 0.3,
                True,
                0.0,
            )
    return outcome


def _is_ahead(drive):
    """Whether the robot ran into someone who crosses, who did not just walk into its side."""
    box, s = drive.mover_box(0), drive.settings
    depth = box.local(*drive.bumper([drive.metres]))[0].max()
    return depth < 2 * abs(drive.speed) * TICK + 0.02 * s.robot_width
