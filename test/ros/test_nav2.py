"""``dbnn nav2``, held to what Nav2 1.3.13 was seen to need."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from simulator.scene import Box, Scene
from simulator.vehicle import Vehicle
from world import CAR, ROAD

from dbnn_ros.cli import main
from dbnn_ros.settings.geometry import GeometrySettings

MPPI = "plugin: nav2_mppi_controller::MPPIController\n      vx_max: 0.6\n      ax_min: -1.5"
PARAMETERS = f"""\
# Tuned in the yard.
controller_server:
  ros__parameters:
    controller_plugins: ["FollowPath"]
    tolerance: 1.0e-10
    FollowPath:
      {MPPI}
local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom_wheels
      robot_base_frame: "on"
      resolution: 0.05
      footprint: "[[0.4, 0.25], [0.4, -0.25], [-0.2, -0.25], [-0.2, 0.25]]"
      plugins: [voxels, swell]  # The order matters.
      swell: {{plugin: "nav2_costmap_2d::InflationLayer"}}
global_costmap:
  global_costmap:
    ros__parameters:
      plugins:
        - static_layer
velocity_smoother:
  ros__parameters:
    max_decel: [-2.5, 0.0, -3.2]
collision_monitor:
  ros__parameters:
    source_timeout: 0.3
    polygons: ["FootprintApproach"]
    observation_sources: ["scan"]
"""


def leaves(tree, path=()):
    if not isinstance(tree, dict):
        return {path: tree}
    return {
        key: value for name, branch in tree.items() for key, value in leaves(branch, (*path, name)).items()
    }


def geometry(node):
    return {
        name: value
        for name, value in node.items()
        if name in GeometrySettings.rules() and "frame" not in name
    }


@pytest.fixture
def merge(dbnn, tmp_path, monkeypatch):
    monkeypatch.delenv("ROS_DISTRO", raising=False)

    def run(text=PARAMETERS, *options, fails=False):
        (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        said = dbnn(
            "nav2", tmp_path / "mine.yaml", "--out", tmp_path / "out", "--overwrite", *options, fails=fails
        )
        if fails:
            return said
        nav2, node = (
            yaml.safe_load((tmp_path / "out" / name).read_text())
            for name in ("nav2_params.yaml", "dbnn.yaml")
        )
        return nav2, node["/**"]["ros__parameters"]

    return run


def test_nothing_of_theirs_is_lost_and_a_second_run_changes_nothing(merge, tmp_path):
    nav2, node = merge()
    text, ours = (tmp_path / "out/nav2_params.yaml").read_text(), leaves(nav2)
    for key, value in leaves(yaml.safe_load(PARAMETERS)).items():
        kept = (
            [item for item in ours[key] if "dbnn" not in str(item).lower()]
            if isinstance(value, list)
            else ours[key]
        )
        assert kept == value
    assert "# Tuned in the yard." in text and "# The order matters." in text and "&id" not in text
    assert merge(text) == merge(PARAMETERS.replace("\n", "\r\n").encode("utf-16")) == (nav2, node)


def test_the_node_gets_the_robots_frames_size_and_motion(merge):
    _, node = merge(PARAMETERS, "--set", "bundle=indoor", "--set", "class_costs=grass=40")
    expected = {"base_frame": "on", "odom_frame": "odom_wheels", "robot_front": 0.4, "robot_rear": 0.2}
    expected |= {"robot_width": 0.5, "max_speed": 0.6, "deceleration": 1.5, "resolution": 0.05}
    assert node.items() >= (expected | {"bundle": "indoor", "class_costs": ["grass=40"]}).items()
    assert merge(PARAMETERS, "--set", "bundle=mine", "--overwrite")[1]["bundle"] == str(
        Path("mine").absolute()
    )


def test_both_costmaps_mark_at_any_height_before_inflation_and_the_monitor_keeps_its_own_timeout(merge):
    nav2, node = merge()
    local, world = (nav2[name][name]["ros__parameters"] for name in ("local_costmap", "global_costmap"))
    assert local["plugins"] == ["voxels", "dbnn_obstacles", "swell"] and "dbnn_obstacles" in world["plugins"]
    layer = world["dbnn_obstacles"]
    for part in (layer, layer["dbnn_marks"], layer["dbnn_clearing"]):
        assert part["min_obstacle_height"] < -1000 and part["max_obstacle_height"] > 1000
    assert "track_unknown_space" not in local, "Spin and BackUp would take unseen ground for a collision"
    monitor = nav2["collision_monitor"]["ros__parameters"]
    assert monitor["source_timeout"] == 0.3 and monitor["dbnn"]["source_timeout"] >= 2 * node["max_age"]


@pytest.mark.parametrize(
    "controller, speed",
    [
        ("plugin: nav2_regulated_pure_pursuit_controller::RegulatedPurePursuitController", 0.5),
        ("plugin: dwb_core::DWBLocalPlanner\n      max_vel_x: 0.26", 0.26),
        (
            "plugin: a::RotationShimController\n      primary_controller: b::MPPIController\n      vx_max: 2",
            2.0,
        ),
    ],
)
def test_the_limit_never_exceeds_the_controllers_top_speed(merge, controller, speed):
    _, node = merge(PARAMETERS.replace(MPPI, controller))
    settings = geometry(node)
    assert Vehicle(Scene(), **settings).look().speed_limit == speed


def stopped(zone, points, forward):
    """As the monitor decides: by the first polygon whose range of speeds holds the command."""
    part = next(
        zone[name]
        for name in zone["velocity_polygons"]
        if zone[name]["linear_min"] <= forward <= zone[name]["linear_max"]
    )
    corners = np.array(json.loads(part["points"]))
    return ((corners.min(axis=0) < points[:2].T) & (corners.max(axis=0) > points[:2].T)).all(
        axis=1
    ).sum() >= zone["min_points"]


@pytest.mark.parametrize("label", [CAR, 5])
def test_the_robot_stops_for_good_short_of_the_crate_and_may_turn_and_back_away(merge, label):
    nav2, node = merge()
    zone = nav2["collision_monitor"]["ros__parameters"]["DbnnStop"]
    settings = geometry(node)
    car = Vehicle(Scene([Box(2.5, top=0.3, label=label)]), 0.6, 15, rate=5, **settings)
    for _ in range(60):
        before, update = car.x, car.look()
        car.move(0.2 * update.speed_limit * (not stopped(zone, update.obstacles(), update.speed_limit)))
    assert 0.1 < 2.5 - car.front < 1.5 and car.x - before < 1e-4
    assert not any(stopped(zone, update.obstacles(), speed) for speed in (0, -0.2))
    if label != CAR:  # Before a car, the bumper may overhang its mark, so only the limit stops the robot.
        assert 0.09 < update.speed_limit < 0.1, "a creep, at which the monitor lets it turn away"
    assert car.look("covered").speed_limit < 0.01


@pytest.mark.parametrize("forwards", [0.2, 0.26])
def test_dwb_regains_its_speed_since_the_limit_stays_under_max_speed_xy(merge, forwards):
    dwb = f"plugin: dwb_core::DWBLocalPlanner\n      max_vel_x: {forwards}\n      max_speed_xy: "
    _, node = merge(PARAMETERS.replace(MPPI, dwb + "0.26"))
    assert 0.259 < Vehicle(Scene(), **geometry(node)).look().speed_limit < 0.26
    assert "max_speed_xy must be above 0" in merge(PARAMETERS.replace(MPPI, dwb + "-1.0"), fails=True)


def test_a_turn_that_creeps_is_not_stopped_where_driving_was(merge):
    zone = merge()[0]["collision_monitor"]["ros__parameters"]["DbnnStop"]
    far, near = (np.array([[0.4 + gap], [0], [0]]) for gap in (0.25, 0.1))
    assert stopped(zone, far, 0.2) and not stopped(zone, far, 0.012) and stopped(zone, near, 0.012)


def stopped_in_a_bend(node, **settings):
    """The camera sees ground so near that a corridor which leaves its view ends within the margin."""
    car = Vehicle(Scene(), 0.6, 15, **geometry(node) | settings)
    for _ in range(15):
        car.look()
        car.move(0.04, -2.5)
    assert car.update.free_distance < car.settings.stop_margin and "not seen" in car.update.limit.cause
    return car


def test_a_bend_that_leaves_the_view_does_not_trap_the_robot(merge):
    _, node = merge()
    car = stopped_in_a_bend(node)
    assert car.update.speed_limit == node["escape_speed"]
    assert car.look("covered").speed_limit < 0.01
    car = stopped_in_a_bend(node, escape_speed=0.0)
    assert car.update.speed_limit < 0.01 and [car.look() for _ in range(40)][-1].speed_limit > 0.1


def test_ground_that_is_not_seen_straight_ahead_allows_no_escape(merge):
    settings = geometry(merge()[1]) | {"max_blind_distance": 0.2}
    assert Vehicle(Scene(), 1.0, 10, **settings).look().speed_limit < 0.01


def test_nav2s_timeouts_and_the_margin_follow_the_users_settings(merge):
    nav2, node = merge(
        PARAMETERS, "--set", "max_age=3", "--set", "stale_after=2", "--set", "escape_speed=0.6"
    )
    monitor = nav2["collision_monitor"]["ros__parameters"]
    layer = nav2["local_costmap"]["local_costmap"]["ros__parameters"]["dbnn_obstacles"]
    assert monitor["dbnn"]["source_timeout"] == 5 and layer["dbnn_marks"]["expected_update_rate"] == 2
    assert not stopped(monitor["DbnnStop"], np.array([[0.4 + node["stop_margin"] - 0.1], [0], [0]]), 0.6)
    monitor = merge(PARAMETERS, "--set", "max_age=0")[0]["collision_monitor"]["ros__parameters"]
    assert monitor["dbnn"]["source_timeout"] == 2, "with none, a node that dies would not stop the robot"


def test_clearing_rays_miss_no_five_centimetre_cell_at_full_range():
    right, _, ahead = Vehicle(Scene([Box(30, label=ROAD)]), pitch=0, max_range=20).look().clearing()
    assert ahead.max() > 19 and np.diff(np.sort(right[ahead > 18])).max() < 0.05


def test_the_grids_origin_seldom_moves():
    car, origins = Vehicle(Scene()), set()
    for _ in range(20):
        car.move(0.1)
        origins.add(car.look().costmap.origin)
    assert len(origins) <= 3


@pytest.mark.parametrize(
    "old, new, words",
    [
        (
            "vx_max: 0.6",
            "vx_max: fast",
            "controller_server.ros__parameters.FollowPath.vx_max must be a number",
        ),
        ("nav2_mppi_controller::MPPIController", "teb::Teb", "FollowPath.plugin is 'Teb'"),
        ("[-0.2, 0.25]]", "[-0.2]]", "footprint must be three or more points"),
        ("[voxels, swell]", "voxels", "plugins must be a list"),
        ("controller_server:", "driver:", "has no controller_server"),
        ("odom_wheels", "<namespace>/odom", "has the placeholder <namespace>"),
        ("[-0.2, 0.25]]", "[<rear>, 0.25]]", "give robot_front, robot_rear, robot_width with --set"),
        pytest.param("0.3\n", "[" * 200_000, "nested over", id="brackets"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_by_its_key(merge, tmp_path, old, new, words):
    assert words in merge(PARAMETERS.replace(old, new), fails=True) and not (tmp_path / "out").exists()


def test_what_would_be_unsafe_or_destroy_a_file_is_refused(merge, dbnn, tmp_path):
    assert "over the controller's 0.6" in merge(PARAMETERS, "--set", "max_speed=3", fails=True)
    assert merge(PARAMETERS.partition("collision_monitor")[0])[1]["escape_speed"] == 0
    assert "your own file" in dbnn(
        "nav2", tmp_path / "out/nav2_params.yaml", "--out", tmp_path / "out", fails=True
    )


def test_the_printed_yaml_connects_the_limit_only_with_a_top_speed(dbnn):
    assert "controller_server" not in yaml.safe_load(dbnn("info", "--stock-nav2"))
    assert "controller_server" in yaml.safe_load(dbnn("info", "--stock-nav2", "--set", "max_speed=0.5"))


def monitor_of(nav2):
    return nav2["collision_monitor"]["ros__parameters"]


def test_a_file_is_read_as_nav2s_launch_files_read_it(merge):
    text = PARAMETERS.replace("resolution: 0.05", "resolution: 0.05\n      resolution: 0.1").replace(
        "0.4,", ".4,"
    )
    text = text.replace("odom_wheels", "").replace("      vx_max: 0.6\n", "")
    _, node = merge(
        text + "/**:\n  ros__parameters:\n    use_sim_time: True\n    FollowPath: {vx_max: 0.2, ax_min: -9}\n"
    )
    expected = {
        "resolution": 0.1,
        "robot_front": 0.4,
        "odom_frame": "odom",
        "max_speed": 0.2,
        "deceleration": 1.5,
    }
    assert node.items() >= expected.items() and "use_sim_time" not in node


def test_a_namespace_reaches_every_topic_and_fills_the_nodes_frames_only(merge):
    nav2, node = merge(PARAMETERS.replace("odom_wheels", "<namespace>/odom"), "--namespace", "robot1")
    topics = [value for key, value in leaves(nav2).items() if key[-1].endswith("topic")]
    assert len(topics) == 7 and all(topic.startswith("/robot1/dbnn/") for topic in topics)
    assert node["odom_frame"] == "robot1/odom" and "<namespace>/odom" in leaves(nav2).values()


@pytest.mark.parametrize(
    "sign", ["points: [1, 1, 1, -1, 0, 0]", "max_points: 3", "plugin: nav2_behaviors/Spin"]
)
def test_any_sign_of_an_old_distribution_counts_unless_one_is_named(merge, monkeypatch, sign):
    text = f"{PARAMETERS}    FootprintApproach: {{{sign}}}\n"
    assert "DbnnStop" not in monitor_of(merge(text)[0])
    assert "DbnnStop" in monitor_of(merge(text, "--distro", "Jazzy")[0])
    monkeypatch.setenv("ROS_DISTRO", "humble")
    assert merge()[1]["escape_speed"] == 0


def test_a_speed_filters_limit_goes_through_the_node_and_their_zones_keep_their_sources(merge):
    zones = "      filters: [zones]\n      zones: {plugin: a::SpeedFilter, speed_limit_topic: /slow}\n"
    nav2, node = merge(PARAMETERS.replace("velocity_smoother:", f"{zones}velocity_smoother:"))
    assert nav2["controller_server"]["ros__parameters"]["speed_limit_topic"] == "/dbnn/speed_limit"
    assert node["speed_limit_input"] == "/slow" and merge()[1]["speed_limit_input"] == "speed_limit"
    assert monitor_of(nav2)["FootprintApproach.sources_names"] == ["scan"]
    assert monitor_of(nav2)["dbnn_heartbeat"]["source_timeout"] < 0.5


def test_what_nav2_will_not_do_and_what_was_assumed_is_said(tmp_path, capsys):
    text = PARAMETERS.replace(MPPI, "plugin: a::GracefulController\n      acc_lim_x: 0.4")
    (tmp_path / "p.yaml").write_text(text.replace("[voxels, swell]", "[SET_AT_LAUNCH]"))
    assert main(["nav2", str(tmp_path / "p.yaml"), "--out", str(tmp_path / "o")]) == 0
    said, warned = capsys.readouterr()
    assert "v_linear_min" in warned and "SET_AT_LAUNCH" in warned and "static_layer" not in warned
    assert "deceleration 0.4" in said and "robot_height=METRES" in said and "obstacle_height=METRES" in said


@pytest.mark.parametrize("speed", [0.3, 0.6, 1.5, -0.6, -1.5])
def test_the_zone_is_as_long_as_a_stop_from_any_speed(merge, speed):
    zone, needed = monitor_of(merge()[0])["DbnnStop"], 0.3 * abs(speed) + speed**2 / (2 * 1.5)
    mark = np.array([[0.4 + needed if speed > 0 else -0.2 - needed], [0], [0]])
    assert stopped(zone, mark, speed) and not stopped(zone, 3 * mark, speed)


def test_a_holonomic_base_is_stopped_sideways_and_may_move_away(merge):
    zone = monitor_of(
        merge(PARAMETERS.replace("    max_decel", "    max_velocity: [0.5, 0.5, 2]\n    max_decel"))[0]
    )["DbnnStop"]

    def towards(angle):
        def holds(part):
            start, end = part.get("direction_start_angle", -4), part.get("direction_end_angle", 4)
            return start <= angle <= end if start <= end else not end < angle < start

        return zone | {"velocity_polygons": [name for name in zone["velocity_polygons"] if holds(zone[name])]}

    beside = np.array([[0.1], [0.5], [0]])
    assert zone["holonomic"] and [stopped(towards(a), beside, 0.5) for a in (1.6, 0.8, 0, -1.6, 3.1)] == [
        True,
        True,
        False,
        False,
        False,
    ]
