from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from world import (
    CAR,
    HEIGHT,
    PAVEMENT,
    ROAD,
    SECOND,
    SIZE,
    TREE,
    K,
    Robot,
    along,
    intrinsics,
    see,
    sure,
    transform,
)

from dbnn_ros import Prediction, SettingError
from dbnn_ros.costmap.corridor import stopping_speed
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.images.mounting import Mounting
from dbnn_ros.settings.geometry import GeometrySettings

CLEAR = see()[0]
STILL = (0, 0, 0)


def wall(ahead, left=0.0, width=1.8):
    return see([(ahead, left, width, 0, 1.5, TREE)])[0]


def nearest(update):
    x, y, _ = update.obstacles()
    return x[np.abs(y) < 0.4].min(initial=np.inf)


@pytest.mark.parametrize("ahead", [4.3, 7.0, 9.9])
def test_an_upright_object_marks_its_foot_and_hides_what_is_behind(ahead):
    update = Robot().look(wall(ahead))
    assert update.costmap.frame == "base_link" and nearest(update) == pytest.approx(ahead, abs=0.2)
    assert along(update.costmap, 3.8, ahead - 0.4) <= {0} and 100 in along(
        update.costmap, ahead - 0.2, ahead + 0.4
    )
    assert along(update.costmap, ahead + 0.8, 19) == along(update.costmap, -19, 3) == {-1}
    assert along(update.costmap, 14, 17, y=6) == {0}
    assert ahead - 0.95 < update.free_distance < ahead - 0.5


def test_the_ground_that_shows_under_a_bumper_is_not_freed():
    def under(label, **settings):
        labels = see([(8.0, 0, 1.8, 0.25, 1.5, label)])[0]
        return along(Robot(ground_clearance=0.25, **settings).look(labels).costmap, 8.2, 9.4)

    assert under(CAR) == {-1} and under(TREE) == {0}
    assert under(TREE, overhanging_classes=["tree"]) == {-1}


def test_a_thin_pole_is_marked_with_enough_points_for_the_collision_monitor():
    update = Robot().look(wall(4.0, 0.2, width=0.1))
    x, y, z = update.obstacles()
    assert (np.hypot(x - 4, y - 0.2) < 0.2).sum() > 6 and (update.costmap.costs == 100).any()
    assert z.min() > 0.05 and z.max() < 0.5


def test_flat_ground_hides_nothing_and_may_have_a_cost_of_its_own():
    labels = see(patches=[(5, 7, PAVEMENT), (9, 12, TREE)])[0]
    update = Robot(class_costs=["Tree=40"]).look(labels)
    assert [along(update.costmap, *span) for span in ((5.4, 6.6), (7.4, 8.6), (9.6, 11.4), (13, 18))] == [
        {100},
        {0},
        {40},
        {0},
    ]
    assert along(Robot().look(labels).costmap, 10, 18) == {-1}


def test_improbable_ground_is_never_free():
    p = sure(see(patches=[(5, 7, TREE), (9, 12, PAVEMENT)])[0])
    robot, wavering = Robot(class_costs=["tree=40"]), replace(p, policy=replace(p.policy, temperature=15))
    costs = robot.look(wavering, at=STILL).costmap.costs
    assert {100} <= set(costs.ravel().tolist()) <= {-1, 90, 100}
    assert [robot.look(wavering, at=STILL) for _ in range(6)][-1].speed_limit < 3


def test_doubt_on_likely_ground_is_a_cost_that_the_user_can_set():
    p = sure(CLEAR)
    doubted = replace(p, policy=replace(p.policy, min_support=5))
    for given, cost in (([], 50), (["unknown=20"], 20), (["Unknown = 100"], 100)):
        update = Robot(class_costs=given).look(doubted)
        assert along(update.costmap, 4, 18) == {cost} and (update.speed_limit > 7) == (cost < 100)


def novel(ahead, side):
    p, patch = sure(CLEAR), see([(ahead, 0.05, side, 0, side, CAR)])[0] == CAR
    mixture = replace(p.mixture, scores={"novelty": torch.from_numpy(np.where(patch, 9, -9)).float()})
    return replace(p, mixture=mixture, policy=replace(p.policy, max_novelty=0.5))


def frames_until_lethal(picture, depth=None, **settings):
    robot = Robot(**settings)
    return next(
        (n for n in range(1, 25) if (robot.look(picture, depth, STILL).costmap.costs == 100).any()), None
    )


def test_the_smaller_an_obstacle_the_more_frames_it_needs_and_a_novel_speck_the_most():
    assert [frames_until_lethal(novel(4.0, side)) for side in (0.3, 0.16, 0.07)] == [1, 2, 17]
    labelled = see([(4.0, 0.05, 0.07, 0, 0.07, CAR)])[0]
    assert frames_until_lethal(novel(4.0, 0.07), speck_size=0) == frames_until_lethal(labelled) == 4
    assert max(along(Robot().look(novel(4.0, 0.09)).costmap, 3, 19)) == 90


def test_faint_novelty_past_a_low_threshold_is_doubt_and_no_obstacle():
    p = novel(4.0, 0.5)
    faint = replace(p.mixture, scores={"novelty": p.mixture.scores["novelty"].clamp(max=-2.5)})
    p = replace(p, mixture=faint, policy=replace(p.policy, max_novelty=0.02))
    assert p.hazard.max() == 1 and frames_until_lethal(p) is None
    assert along(Robot().look(p).costmap, 4, 19) == {0, 50}


def test_ground_that_is_measured_flat_outweighs_novelty_but_no_sure_label():
    assert frames_until_lethal(novel(5.0, 0.4), see()[1]) is None
    assert (
        frames_until_lethal(novel(5.0, 0.15), see([(5.0, 0.05, 0.15, 0, 0.15, CAR)])[1], obstacle_height=0.2)
        == 2
    )
    assert frames_until_lethal(wall(5.0), see()[1]) == 1


def test_depth_does_not_excuse_what_is_too_thin_for_it_to_measure():
    p = novel(4.0, 0.4)
    cable = torch.from_numpy(np.where(see([(4.0, 0, 1.5, 0, 0.03, CAR)])[0] == CAR, 9, -9).astype("f4"))
    p = replace(p, mixture=replace(p.mixture, scores={"novelty": cable}))
    assert frames_until_lethal(p, see()[1]) == frames_until_lethal(p) < 5


def with_halo(ahead, side, pixels):
    """Novelty that spills over the ground around the object, and where the object itself is."""
    p = novel(ahead, side)
    scores = p.mixture.scores["novelty"].numpy()
    wider = torch.from_numpy(cv2.dilate(scores, np.ones((2 * pixels + 1,) * 2, np.uint8)))
    return replace(p, mixture=replace(p.mixture, scores={"novelty": wider})), scores > 0


@pytest.mark.parametrize("ahead, side, halo", [(4.0, 0.4, 3), (4.0, 0.2, 10), (8.0, 0.3, 6)])
def test_the_floor_around_an_object_that_gives_no_depth_does_not_excuse_it(ahead, side, halo):
    p, dark = with_halo(ahead, side, halo)
    assert frames_until_lethal(p, np.where(dark, 0, see()[1]).astype("f4")) in (1, 2)


def test_flat_ground_takes_back_a_novel_mark_at_once_but_leaves_pavement_lethal():
    robot, p = Robot(), novel(6.0, 0.5)
    assert [robot.look(p, at=STILL) for _ in range(5)][-1].free_distance < 6
    assert robot.look(p, see()[1], STILL).free_distance > 18
    paved = sure(see(patches=[(5, 12, PAVEMENT)])[0])
    paved = replace(p, mixture=replace(paved.mixture, scores={"novelty": p.mixture.scores["novelty"] / 9}))
    assert along([robot.look(paved, see()[1], STILL) for _ in range(3)][-1].costmap, 5.4, 11) == {100}


def test_depth_frees_the_floor_that_novelty_spills_over():
    p, depth = with_halo(7.0, 0.5, 12)[0], see([(7.0, 0.05, 0.5, 0, 0.5, CAR)])[1]
    assert (
        nearest(Robot().look(p)) == pytest.approx(5.8, abs=0.1)
        and 6.3 < nearest(Robot().look(p, depth)) < 7.1
    )


@pytest.mark.parametrize("depth, frames", [(None, 9), (see()[1], 3)])
def test_a_mark_clears_even_from_ground_that_is_only_just_safe(depth, frames):
    robot, p = Robot(), sure(CLEAR)
    p = replace(p, policy=replace(p.policy, min_safety=0.7, temperature=6.15))
    assert 0.7 < float(p.maps.detail.safe.max()) < 0.75
    for _ in range(5):
        robot.look(wall(6.0), depth, STILL)
    free = [robot.look(p, depth, STILL).free_distance for _ in range(frames)]
    assert free[0] < 6 and free[-1] > 18


@pytest.mark.parametrize("min_safety", [0, 0.7, 0.9])
def test_any_probability_stops_the_robot_and_a_higher_one_never_later(min_safety):
    def first_stop(probability):
        robot, p = Robot(), sure(see([(6.0, 0, 0.3, 0, 0.3, CAR)])[0])
        p.mixture.logits[ROAD].clamp_(min=20 - np.log(probability / (1 - probability)))
        p = replace(p, policy=replace(p.policy, min_safety=min_safety))
        return [robot.look(p, None, STILL).free_distance < 6 for _ in range(6)].index(True)

    frames = [
        first_stop(p) for p in (0.35, 0.45, 0.505, 0.55, 0.75, 0.9, 0.99) if 1 - p < max(min_safety, 0.5)
    ]
    assert frames == sorted(frames, reverse=True) and frames[0] > frames[-1] == 0


def test_clearing_stops_short_of_the_mark_and_starts_at_the_camera():
    right, down, ahead = Robot().look(wall(8.0)).clearing()
    assert (
        ahead[np.abs(right) < 0.5].min() > 7.4 and ahead[np.abs(right) < 0.5].max() < 7.9 and ahead.max() > 19
    )
    np.testing.assert_allclose(down, HEIGHT - 0.25, atol=1e-3)


def test_a_clear_way_gives_an_empty_cloud_and_labelled_ground():
    update = Robot(base_height=0.3).look(CLEAR)
    points = update.points()
    assert update.obstacles().shape == (3, 0) and update.free_distance > 18.5
    assert len(points) > 1000 and set(points["label"]) == {ROAD} and points["hazard"].max() < 0.01
    np.testing.assert_allclose(points["z"], -0.3)


@pytest.mark.parametrize(
    "model, d", [("plumb_bob", (-0.25, 0.06, 0.002, -0.001, 0)), ("equidistant", (0.05, -0.01, 0, 0))]
)
def test_distortion_is_honoured(model, d):
    pixels = np.dstack(np.meshgrid(*map(np.arange, SIZE))).reshape(-1, 1, 2).astype(np.float32)
    library = cv2.fisheye if model == "equidistant" else cv2
    places = library.undistortPoints(pixels, K, np.array(d), P=K).reshape(*SIZE[::-1], 2)
    labels = cv2.remap(
        wall(6.0, 2.6, 0.6).astype(np.uint8), places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
    )
    robot = Robot()
    naive = robot.look(labels).obstacles()[0].min()
    robot.around.intrinsics = intrinsics(model=model, d=d)
    assert robot.look(labels).obstacles()[0].min() == pytest.approx(6, abs=0.15) and naive > 6.15
    robot.around.topic = "/camera/image_rect"
    assert robot.look(wall(6.0, 2.6, 0.6)).obstacles()[0].min() == pytest.approx(6, abs=0.15)


@pytest.mark.parametrize("turns", range(4))
def test_a_camera_placed_by_settings_and_mounted_any_way_up(turns):
    robot, upright = Robot(camera_height=HEIGHT, camera_x=1.0), sure(wall(7.0, 1.0, 0.5))
    size = SIZE[::-1] if turns % 2 else SIZE
    k = np.array([[300.0, 0, (size[0] - 1) / 2], [0, 300, (size[1] - 1) / 2], [0, 0, 1]])
    robot.around.intrinsics = intrinsics(k, size=size)
    x, y, _ = robot.look(replace(upright, size=size, framing=Mounting(turns=turns).framing(size))).obstacles()
    assert (x.mean(), y.mean()) == pytest.approx((8, 1), abs=0.15)


def test_the_robots_body_is_no_obstacle_and_a_cover_frees_nothing():
    low = np.zeros(SIZE[::-1], bool)
    low[200:] = True
    masked = Robot(robot_width=1.8).look(
        replace(sure(np.where(low, CAR, CLEAR)), framing=Mounting(body=low).framing(SIZE))
    )
    assert masked.obstacles().size == 0 and masked.free_distance > 18 and along(masked.costmap, 3, 5) == {-1}
    covered = Robot().look(replace(sure(CLEAR), obstructed=low))
    assert (
        along(covered.costmap, 3, 5) == {-1} and covered.clearing().size == 0 and covered.free_distance < 3.5
    )


def test_with_depth_what_stands_up_is_an_obstacle_and_what_is_overhead_is_not():
    labels, depth = see([(6.0, 0, 1, 0, 0.5, ROAD), (9.0, 0, 9, 2.4, 3, TREE)])
    assert nearest(Robot().look(labels)) == np.inf
    update = Robot().look(labels, depth)
    assert nearest(update) == pytest.approx(6, abs=0.15) and update.obstacles()[0].max() < 6.5
    assert along(update.costmap, 7, 19) == {-1} and along(update.costmap, 8, 12, y=3) == {0}
    assert nearest(Robot(robot_height=2.8).look(*see([(9.0, 0, 9, 2.4, 3, TREE)]))) == pytest.approx(
        9, abs=0.15
    )


@pytest.mark.parametrize("slope", [0.04, -0.025])
def test_on_a_slope_depth_gives_the_range_that_the_plane_misses(slope):
    labels, depth = see([(12.0, 0, 1.8, 12 * slope, 2, CAR)], slope=slope)
    update = Robot().look(labels, depth)
    assert abs(nearest(Robot().look(labels)) - 12) > 1.5 and nearest(update) == pytest.approx(12, abs=0.2)
    assert along(update.costmap, 4.5, 9) == {0}


def test_a_drop_is_lethal_and_what_depth_misses_keeps_its_foot():
    labels, depth = see()
    depth[depth > 5] *= 2
    assert nearest(Robot().look(labels, depth)) == pytest.approx(5, abs=0.25)
    labels, depth = see([(7.0, 0, 1, 0, 1, CAR)])
    assert nearest(Robot().look(labels, np.where(labels == CAR, np.float32("nan"), depth))) == pytest.approx(
        7, abs=0.2
    )


def test_a_lidar_is_brought_through_tf_and_moved_on_by_odometry():
    robot = Robot()
    robot.around.add("tf_static", transform(BAG, "base_link", "lidar", (1, 0, 2), (0, 0, 1, 0)))
    robot.look(CLEAR, at=STILL)
    y, z = np.mgrid[-0.5:0.5:0.02, 0:1:0.1].reshape(2, -1)
    wall = np.stack([np.full_like(y, -9), y, z - 2])  # The lidar faces backwards.
    robot.around.add("points", BAG.cloud(BAG.header(robot.stamp, "lidar"), wall))
    update = robot.look(CLEAR, at=(1.0, 0, 0))
    assert nearest(update) == pytest.approx(9, abs=0.1) and set(update.points()["x"].round(2)) == {9}


def test_the_grid_is_axis_aligned_in_odom():
    costmap = Robot().look(wall(8.0), at=(100.3, -50.0, np.pi / 2)).costmap
    rows, columns = np.nonzero(costmap.costs == 100)
    place = np.array(costmap.origin) + 0.2 * (np.array([columns.mean(), rows.mean()]) + 0.5)
    assert costmap.frame == "odom" and place == pytest.approx((100.3, -41.9), abs=0.2)


@pytest.mark.parametrize("at", [None, STILL])
def test_cameras_share_the_grid_and_a_fault_of_one_takes_back_its_ground(at):
    robot = Robot(cameras=2)
    assert robot.look(CLEAR, at=at).free_distance == 0, "the other camera has yet to speak"
    both = robot.look(wall(6.0), at=at, camera=1)
    assert along(both.costmap, 4, 19) == along(both.costmap, -5.6, -4) == {0} and both.free_distance > 18
    assert 100 in along(both.costmap, -6.4, -5.8)
    robot.look(Prediction.fault("covered", "dark", 11, SIZE, 0), at=at, camera=1)
    after = robot.look(CLEAR, at=at)
    assert along(after.costmap, -5.6, -4) == {-1} and along(after.costmap, 4, 19) == {0}
    assert after.speed_limit == 0.01


def old_odometry(robot):
    robot.around.add("tf", transform(BAG, "odom", "base_link", STILL, stamp=robot.stamp))
    robot.stamp += SECOND


def depth_of(picture, frame="camera", late=0):
    return lambda r: r.around.add("depth", BAG.image(BAG.header(r.stamp - late, frame), picture, "32FC1"))


@pytest.mark.parametrize(
    "spoil, words",
    [
        (lambda r: setattr(r.around, "intrinsics", None), "no CameraInfo"),
        (lambda r: setattr(r.around, "intrinsics", intrinsics(0 * K)), "uncalibrated"),
        (lambda r: setattr(r.around, "intrinsics", intrinsics(size=(320, 180))), "for a 320x180 picture"),
        (lambda r: setattr(r.around, "intrinsics", intrinsics(model="omni", d=[1])), "'omni'"),
        (
            lambda r: r.around.add("tf_static", transform(BAG, "mast", "camera", STILL)),
            "no way from 'base_link' to 'camera'",
        ),
        (
            lambda r: r.around.add("tf_static", transform(BAG, "base_link", "camera", (0, 0, 1))),
            "no optical frame",
        ),
        (
            lambda r: r.around.add(
                "tf_static", transform(BAG, "base_link", "camera", STILL, (-0.5, 0.5, -0.5, 0.5))
            ),
            "base_height",
        ),
        (old_odometry, "'odom' to 'base_link' is 1.10 s older"),
        (depth_of(see()[1], late=SECOND // 2), "depth input is 0.60 s late"),
        (depth_of(see()[1][::2]), "it is 320x120 and the frame 320x240"),
        (depth_of(see()[1], frame="infrared"), "registered"),
        (lambda r: r.around.expected.add("points"), "nothing has come"),
    ],
)
def test_a_fault_names_its_cause_and_frees_nothing(spoil, words):
    robot = Robot()
    assert robot.look(CLEAR).speed_limit > 7
    spoil(robot)
    update = robot.look(CLEAR)
    assert words in update.problem and update.speed_limit == 0.01 and (update.costmap.costs == -1).all()
    assert update.obstacles() is None and update.clearing() is None


def test_the_speed_is_the_one_that_stops_in_the_distance():
    settings = GeometrySettings(deceleration=3, reaction_time=0.2, stop_margin=0.5)
    speed = stopping_speed(12.0, 0.3, settings)
    assert speed * 0.5 + speed**2 / 6 == pytest.approx(11.5) and stopping_speed(0.2, 0, settings) == 0.01
    narrow, wide = (Robot(robot_width=width).look(wall(8.0, 1.6, 1.0)).free_distance for width in (1.0, 2.6))
    assert narrow > 18 and wide == pytest.approx(7.5, abs=0.35)


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"max_range": 200, "resolution": 0.05}, "8000 cells a side"),
        ({"class_costs": ["tree=99"]}, "1 to 98"),
        ({"class_costs": ["grass=40"]}, "no class 'grass'"),
        ({"obstacle_height": 3}, "less than robot_height"),
    ],
)
def test_a_bad_setting_is_refused(settings, words):
    with pytest.raises(SettingError, match=words):
        Robot(**settings).look(CLEAR)
