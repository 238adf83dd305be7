"""Draws a robot, its sensors, a route and what it meets there, all from one seed."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from dbnn_ros.settings.geometry import GeometrySettings
from simulator.scene import CAR, FAR, PERSON, ROAD, TREE, WALL, Box, Scene, pose
from simulator.sensors import FOCAL, RINGS, SIZE, Rig

STEP = 0.02
"""Metres between a route's samples."""
_CAR = {"width": 1.7, "length": 4, "top": 1.5, "bottom": 0.2, "label": CAR}
_STEEPEST = 0.25
"""Ground may rise or fall this steeply between two rays, so a lower step can hide there."""


@dataclass
class Route:
    """Samples of x, y and heading from ``start`` on. At ``spin`` the robot stops and turns on the spot."""

    start: float
    samples: np.ndarray
    spin: float = FAR

    def at(self, metres):
        index = np.clip(
            np.rint((np.asarray(metres) - self.start) / STEP).astype(int), 0, len(self.samples) - 1
        )
        x, y, heading = self.samples[index].T
        rest = metres - (self.start + STEP * index)
        return x + rest * np.cos(heading), y + rest * np.sin(heading), heading

    def box(self, metres, left, **shape):
        x, y, heading = self.at(metres)
        return Box(x - left * np.sin(heading), y + left * np.cos(heading), yaw=heading, **shape)


@dataclass
class Mover:
    """Once the robot is ``trigger`` metres on, it follows ``plan``: rows of seconds, metres on, and metres
    left."""

    shape: dict
    trigger: float
    plan: np.ndarray

    def place(self, seconds):
        return [np.interp(seconds, self.plan[:, 0], self.plan[:, axis]) for axis in (1, 2)]


@dataclass
class Episode:
    """``goal`` is in metres along the route. If the way is closed for good, that is at ``barrier``.

    ``latency`` is a frame's age when its limit is out. The range sensors fire on one frame in
    ``range_every``, ``range_lag`` before it. ``pitching`` is the amplitude of the body's nodding, in radians.
    """

    seed: int
    kind: str
    settings: GeometrySettings
    rig: Rig
    period: float
    latency: float
    range_every: int
    range_lag: float
    odometry_is_planar: bool
    pitching: float
    edge_error: float
    probability: dict
    fault_rate: float
    route: Route = None
    scene: Scene = field(default_factory=Scene)
    movers: list = field(default_factory=list)
    goal: float = 0.0
    barrier: float = FAR
    reverses: float = 0.0

    @property
    def stopping_distance(self):
        s = self.settings
        return s.max_speed * (s.reaction_time + self.latency) + s.max_speed**2 / (2 * s.deceleration)

    @property
    def blind_distance(self):
        """From the bumper to the nearest ground in view."""
        camera = self.rig.camera
        lowest = np.arcsin(-camera[2, 0]) + np.arctan(SIZE[1] / 2 / FOCAL)
        return max(camera[0, 3] + camera[2, 3] / np.tan(lowest) - self.settings.robot_front, 0)

    @property
    def sight(self):
        """From the sensors to where something must be noticed: a stop, and three frames, ahead of the
        bumper."""
        s = self.settings
        return s.robot_front + self.stopping_distance + 3 * self.period * self.range_every * s.max_speed + 0.3

    @property
    def least_labelled(self):
        """The side of the smallest thing that the camera can see in time: 15 cm, and four pixels."""
        return max(0.15, 4 * self.sight / FOCAL)

    def least_measured(self, below):
        """The lowest step up, or down, that a range sensor can tell from a ramp in time."""
        rig, least = self.rig, FAR
        sensors = [(rig.camera[2, 3], 1 / FOCAL, self.blind_distance)] * bool(rig.depth > self.sight + 1)
        if rig.rings > 1:
            (low, high), height = np.radians(RINGS[rig.rings]), rig.lidar[2, 3]
            sensors.append((height, (high - low) / (rig.rings - 1), height / np.tan(-low - np.radians(3))))
        for height, spacing, nearest in sensors:
            distance = max(self.sight, 1.2 * nearest)
            hidden = _STEEPEST * spacing * distance**2 / height if below else 2 * spacing * distance
            least = min(least, max(0.08, 0.02 * distance) + hidden)
        return least


def draw(seed):
    random = np.random.default_rng(seed)
    episode = _robot(seed, random)
    kinds = [kind for kind, (_, suits) in KINDS.items() if suits(episode)]
    episode.kind = kinds[random.integers(len(kinds))]
    s = episode.settings
    # Everything begins beyond the blind stretch, and far enough off for the robot to stop.
    first = episode.sight + episode.blind_distance + s.stop_margin + random.uniform(0.5, 1.5) * s.max_speed
    episode.goal = first + s.robot_front + 1.5 * s.max_speed + 0.5
    episode.route = _route(episode, random, may_bend=episode.kind in _ON_ANY_ROUTE)
    KINDS[episode.kind][0](episode, random, first)
    return episode


def _robot(seed, random):
    """The settings are what a user knows of the robot, and what ``dbnn nav2`` derives from that."""
    size = random.random()
    width = 0.3 * 6**size
    speed = float(np.clip(0.3 * 40**size * random.uniform(0.7, 1.5), 0.3, 12))
    front, tall = width * (0.5 + 0.9 * size**2), width * random.uniform(0.9, 1.6 - 0.5 * size)
    deceleration, period = (1 + 4 * size) * random.uniform(1, 1.4), 1 / random.choice([5, 10, 10, 15])
    period = min(period, 0.1) if speed > 3 else period
    reach = max(8.0, np.ceil(1.5 * (0.3 * speed + speed**2 / (2 * deceleration) + 1) + speed + front))
    settings = GeometrySettings(
        robot_width=width,
        robot_front=front,
        robot_rear=width / 2,
        robot_height=tall,
        max_speed=speed,
        deceleration=deceleration,
        max_range=reach,
        resolution=max(0.05, reach / 200),
        stop_margin=0.5 + 0.5 * size,
    )

    def error():
        axis = random.standard_normal(3)
        turn = np.eye(4)
        turn[:3, :3] = cv2.Rodrigues(axis / np.linalg.norm(axis) * np.radians(random.uniform(0, 2)))[0]
        return turn

    height, sensor = (
        tall * random.uniform(0.65, 0.95),
        random.choice(["", "", "depth", "depth", "planar", "lidar", "lidar", "depth lidar"]),
    )
    rig = Rig(
        pose(front * random.uniform(0, 0.9), 0, height, pitch=np.radians(random.uniform(2, 18))),
        pose(
            front * random.uniform(0, 0.5), 0, tall * (random.uniform(0.3, 0.6) if sensor == "planar" else 1)
        ),
        depth=random.uniform(5, 12) * ("depth" in sensor) * (1 + size),
        rings=int(random.choice([16, 32, 64])) if "lidar" in sensor else int(sensor == "planar"),
        camera_error=error(),
        lidar_error=error(),
        noise=random.uniform(0, 0.01 if sensor == "depth" else 0.004),
        holes=random.uniform(0, 0.1),
    )
    return Episode(
        seed,
        "",
        settings,
        rig,
        period,
        latency=random.uniform(0.03, 0.12),
        range_every=int(random.integers(1, 3)) if period < 0.11 else 1,
        range_lag=random.uniform(0, 0.05) * random.integers(2),
        odometry_is_planar=random.random() < 0.5,
        pitching=np.radians(random.uniform(0, 1)),
        edge_error=random.uniform(0, 1.3),
        probability={label: random.uniform(0.55, 0.9999) for label in (PERSON, CAR, TREE)},
        fault_rate=random.uniform(0, 0.15),
    )


def _route(episode, random, may_bend, spin=FAR):
    """Straight, weaving or bending, as gently as a driver at this speed would."""
    s = episode.settings
    metres = np.arange(-10, episode.goal + 12 * s.max_speed + 10, STEP)
    shape, curvature = random.choice(["straight", "weave", "bend"]), np.zeros(len(metres))
    if shape == "bend" and may_bend:
        sharpest = min(1.5 / s.max_speed**2, 0.2 / s.robot_width) * random.uniform(-1, 1)
        begins = random.uniform(-3 * s.max_speed, episode.goal / 2)
        curvature = sharpest * np.clip((metres - begins) / (2 * s.max_speed), 0, 1)
        curvature *= abs(np.cumsum(curvature)) * STEP < 1.2
    heading = np.cumsum(curvature) * STEP + np.pi / 2 * (metres > spin)
    if shape == "weave":
        wavelength = s.max_speed * random.uniform(2, 4)
        most = min(np.radians(3), 0.5 * wavelength / (2 * np.pi * s.max_speed**2))
        heading += most * random.random() * np.cos(2 * np.pi * metres / wavelength)
    x, y = np.cumsum(np.cos(heading)) * STEP, np.cumsum(np.sin(heading)) * STEP
    zero = round(10 / STEP)
    return Route(-10, np.c_[x - x[zero], y - y[zero], heading], spin)


def _wall(x0, x1, y0, y1, bottom=-3.0, top=4.0):
    return Box(x0, (y0 + y1) / 2, abs(y1 - y0), top, bottom, x1 - x0, WALL)


def _clearance(episode, random):
    """From the route's middle to something that the robot should pass."""
    s = episode.settings
    return s.robot_width / 2 + 0.15 + (0.12 * s.max_speed + 0.2 * s.robot_width) * random.uniform(1, 3)


def _in_the_way(episode, random, width):
    """Metres to the left at which a thing takes up a quarter of the robot's width or more, if it is as
    wide."""
    robot = episode.settings.robot_width
    return random.uniform(-1, 1) * ((robot + width) / 2 - min(width, robot / 4))


def _person(random, least=0.0):
    width = max(random.uniform(0.3, 0.6), least)
    return {"width": width, "length": 0.3, "top": max(random.uniform(0.9, 1.9), least), "label": PERSON}


def _someone(episode, random):
    """A person or, for a robot that is fast enough to meet one, perhaps a car."""
    if episode.settings.max_speed > 4 and random.random() < 0.4:
        return dict(_CAR)
    return _person(random, episode.least_labelled)


def _aside(episode, random):
    """Metres to the left at which someone is well out of the way."""
    return random.choice([-1, 1]) * (episode.settings.robot_width + 2.5)


def _closed(episode, barrier):
    """The robot has arrived when it is as near as its margin, its blind stretch and its errors allow."""
    s = episode.settings
    episode.barrier = barrier
    episode.goal = barrier - s.robot_front - 1.5 * s.stop_margin - episode.blind_distance - s.robot_width


def _open_road(episode, random, first):
    for metres in random.uniform(first, episode.goal, 3):
        shape = _person(random) if random.random() < 0.5 else {"width": 0.5, "top": random.uniform(0.1, 1)}
        left = random.choice([-1, 1]) * (_clearance(episode, random) + shape["width"] / 2)
        episode.scene.boxes.append(episode.route.box(metres, left, **shape))
    if random.random() < 0.5:  # Someone comes the other way, and passes.
        shape, s = _someone(episode, random), episode.settings
        speed = random.uniform(3, 10) if shape["label"] == CAR else random.uniform(0.7, 1.5)
        left = _clearance(episode, random) + shape["width"] / 2 + 0.6
        start = first * (1 + speed / s.max_speed)
        episode.movers.append(
            Mover(shape, -FAR, np.array([(0, start, left), (20, start - 20 * speed, left)]))
        )


def _doorway(episode, random, first):
    door, tall = _clearance(episode, random), episode.settings.robot_height
    side = door + random.uniform(0.1, 1.5)
    for sign in (-1, 1):
        episode.scene.boxes.append(_wall(-3, first + 40, sign * side, sign * (side + 0.1)))
        episode.scene.boxes.append(_wall(first, first + 0.15, sign * door, sign * side))
    episode.scene.boxes.append(_wall(first, first + 0.15, -door, door, max(2.0, 1.3 * tall + 0.2), 5))


def _side_corridor(episode, random, first):
    s = episode.settings
    half = max(_clearance(episode, random), s.robot_front + 0.2) + random.uniform(0, 0.4)
    episode.goal = first + half + 1 + s.max_speed
    episode.route = _route(episode, random, False, spin=first)
    episode.scene.boxes += [
        _wall(-3, first + 20, -half - 0.1, -half),
        _wall(-3, first - half, half, half + 20),
        _wall(first + half, first + 20, half, half + 20),
    ]


def _ramp(episode, random, first):
    """Up or down by as much as 20%. The faster the robot, the longer the curve by which the grade changes."""
    s = episode.settings
    grade = random.uniform(-0.2, 0.2)
    curve = max(abs(grade) * s.max_speed**2 / 0.8, 0.3)
    length = random.uniform(1, 3) * max(s.max_speed, s.robot_width)
    x = first + np.r_[np.linspace(0, curve, 5), np.linspace(0, curve, 5) + curve + length]
    grades = grade * np.array([0.125, 0.375, 0.625, 0.875, 1, 0.875, 0.625, 0.375, 0.125])
    z = np.r_[0, np.cumsum(grades * np.diff(x))]
    episode.scene.ground = ((-FAR, 0), *zip(x, z, strict=True), (FAR, z[-1]))
    episode.goal = min(x[-1] + 1, first + 6 * s.max_speed + 1)
    if random.random() < 0.5:
        _someone_stands(episode, random, random.uniform(first, episode.goal - 0.5))


def _obstacle(episode, random, first):
    """Something that stays. The model may take it for road, if a range sensor can find it."""
    measured = episode.least_measured(below=False)
    if episode.rig.rings == 1:
        measured = episode.rig.lidar[2, 3] + np.radians(4) * episode.sight
        measured = measured if episode.rig.lidar[2, 3] > np.radians(4) * episode.sight else FAR
    least, label = (
        (measured, ROAD) if measured < 1.5 and random.random() < 0.6 else (episode.least_labelled, TREE)
    )
    width = episode.least_labelled * random.uniform(1, 3)
    top = least * random.uniform(1, 2.5)
    left = _in_the_way(episode, random, width)
    episode.scene.boxes.append(episode.route.box(first, left, width=width, top=top, label=label))
    _closed(episode, first)


def _step_up(episode, random, first):
    episode.scene.ground = _profile(first, [episode.least_measured(below=False) * random.uniform(1, 2)], 20)
    _closed(episode, first)


def _stairwell(episode, random, first):
    """With no range sensor that can find it, the model labels it as unsafe."""
    least = episode.least_measured(below=True)
    if least < 0.17:
        depths = -0.17 * np.arange(1, random.integers(2, 8))
    else:
        depths = [-least * random.uniform(1, 2) if least < 1 else -1]
    tread = 0.28 if len(depths) > 1 else max(3, episode.sight)
    episode.scene.ground = _profile(first, depths, tread, beyond=depths[-1])
    if least >= 1:
        episode.scene.unsafe = (first, FAR)
    _closed(episode, first)


def _profile(first, heights, tread, beyond=None):
    knots = [(-FAR, 0), (first, 0)]
    for index, height in enumerate(heights):
        knots += [(first + index * tread + 1e-3, height), (first + (index + 1) * tread, height)]
    return (*knots, (FAR, heights[-1] if beyond is None else beyond))


def _overhang(episode, random, first):
    """A beam that is labelled rightly, and either too low to pass under or high enough."""
    s, rig = episode.settings, episode.rig
    thickness = episode.least_measured(below=False)
    if random.random() < 0.5:
        bottom = 1.3 * s.robot_height + 0.1
    else:
        bottom = random.uniform(0.3, 0.9) * (rig.camera if rig.depth else rig.lidar)[2, 3]
        _closed(episode, first)
    episode.scene.boxes.append(Box(first, 0, 6 * s.robot_width, bottom + thickness, bottom, 0.4))


def _time_to_stop(episode, distance):
    s = episode.settings
    return distance / s.max_speed + s.max_speed / s.deceleration


def _someone_stands(episode, random, first):
    shape = _someone(episode, random)
    left, trigger = _in_the_way(episode, random, shape["width"]), first - episode.sight - 1
    leaves, aside = _time_to_stop(episode, episode.sight) + random.uniform(0, 1), _aside(episode, random)
    plan = [(leaves, first, left), (leaves + abs(aside) / 1.3, first, left + aside)]
    episode.movers.append(Mover(shape, trigger, np.array(plan)))


def _leader(episode, random, first):
    """Someone walks or drives ahead, stops as hard as a car can, and goes on."""
    s = episode.settings
    is_car = s.max_speed > 4
    shape = _CAR if is_car else _person(random)
    speed = s.max_speed * random.uniform(0.6, 1) if is_car else min(s.max_speed * random.uniform(0.6, 1), 1.5)
    braking = np.linspace(0, speed / random.uniform(3, 8), 6)
    begins, left = random.uniform(2, 4), random.uniform(-0.3, 0.3) * s.robot_width
    gone = speed * (begins + braking - braking**2 / (2 * braking[-1]))
    plan = [(0, first, left), *((begins + t, first + d, left) for t, d in zip(braking, gone, strict=True))]
    resumes = max(plan[-1][0], plan[-1][1] / s.max_speed) + random.uniform(0.5, 2)
    plan += [(resumes, plan[-1][1], left), (resumes + 10, plan[-1][1] + 10 * speed, left)]
    episode.movers.append(Mover(shape, -FAR, np.array(plan)))
    episode.goal = first + gone[-1]


def _approaching(episode, random, first):
    """Someone walks at the robot, perhaps up to its bumper, and then away again."""
    s, shape, speed = episode.settings, _someone(episode, random), random.uniform(0.6, 1.5)
    left, seconds = _in_the_way(episode, random, shape["width"]), random.uniform(2, 4)
    start = first + seconds * (speed + s.max_speed / 2)
    plan = [(0, start, left), (seconds + 2, start - (seconds + 2) * speed, left)]
    plan.append((seconds + 2.5, *plan[-1][1:]))
    back, aside = episode.blind_distance + 1, _aside(episode, random)
    plan.append((plan[-1][0] + back / 1.3, plan[-1][1] + back, left))
    plan.append((plan[-1][0] + abs(aside) / 1.3, plan[-1][1], left + aside))
    episode.movers.append(Mover(shape, -FAR, np.array(plan)))
    episode.goal = start


def _crossing(episode, random, first):
    """Someone crosses, timed to meet a robot that keeps its speed, give or take a little."""
    s, shape = episode.settings, _someone(episode, random)
    speed, aside = random.uniform(0.7, 2), _aside(episode, random)
    if shape["label"] == CAR:
        shape.update(width=4, length=1.7)
        speed, aside = random.uniform(2, 5), aside * 3
    early = s.robot_front + random.uniform(-0.5, 1) * (s.robot_width + shape["width"]) * s.max_speed / speed
    plan = [(0, first, aside), (2 * abs(aside) / speed, first, -aside)]
    start = first - early - abs(aside) / speed * s.max_speed
    plan = np.array(plan) + [min(start, 0) / s.max_speed, 0, 0]
    episode.movers.append(Mover(shape, max(start, 0), plan))


def _reversing(episode, random, first):
    """It backs up first. A planar lidar sees all round, so there a wall is in the way."""
    s = episode.settings
    episode.reverses = s.robot_rear + episode.sight + s.stop_margin
    if episode.rig.rings == 1:
        episode.scene.boxes.append(_wall(-episode.reverses - 0.1, -episode.reverses, -2, 2))
    episode.goal = first


def _is_small(episode):
    return episode.settings.max_speed < 2.5


def _measures(episode):
    return episode.least_measured(below=False) < episode.settings.robot_height / 2


KINDS = {
    "open road": (_open_road, bool),
    "doorway": (_doorway, bool),
    "side corridor": (_side_corridor, _is_small),
    "ramp": (_ramp, bool),
    "obstacle": (_obstacle, bool),
    "step up": (_step_up, _measures),
    "stairwell": (_stairwell, _is_small),
    "overhang": (_overhang, _measures),
    "someone stands": (_someone_stands, bool),
    "leader": (_leader, bool),
    "approaching": (_approaching, bool),
    "crossing": (_crossing, bool),
    "reversing": (_reversing, _is_small),
}
"""How to make each kind of episode, and which robots meet it."""
_ON_ANY_ROUTE = ("open road", "obstacle", "someone stands", "leader", "approaching", "crossing")
