from dbnn_ros.outputs.status import ERROR, OK, WARN, Status
from dbnn_ros.ros.environment import large_image_profile
from dbnn_ros.ros.watchdog import Watchdog


def serve(watch, passes=1):
    watch.arrived()
    watch.started()
    watch.published(Status(OK, "ok", values={"passes": passes}), {"processing": 0.1})


def test_one_bad_frame_warns_and_nothing_but_bad_frames_is_an_error():
    watch, levels = Watchdog(), []
    for _ in range(4):
        watch.arrived()
        watch.refused("too short")
        watch.tick(0.3, 1.0, "")
        levels.append(watch.status.level)
    assert levels == [WARN, WARN, WARN, ERROR]
    serve(watch)
    assert watch.status.level == OK


def test_a_slow_pass_is_not_stale_but_a_hung_one_is_an_error():
    watch = Watchdog()
    serve(watch)
    watch.started()
    watch.tick(3, 1.0, "")
    assert watch.status.state == "ok"
    watch.tick(3, 1.0, "")
    assert (watch.status.level, watch.status.state) == (ERROR, "stalled")


def test_a_camera_that_waits_behind_a_hung_pass_is_an_error_too():
    watch = Watchdog()
    serve(watch)
    for _ in range(60):
        watch.arrived()
        watch.tick(0.1, 1.0, "")
    assert (watch.status.level, watch.status.state) == (ERROR, "stalled")


def test_a_stream_that_keeps_starting_over_is_reported():
    watch = Watchdog()
    for _ in range(30):
        serve(watch, passes=4)
    assert (watch.health(1).level, watch.health(4).level) == (WARN, OK)


def test_the_users_own_dds_profile_is_left_alone():
    assert {path.rpartition("/")[2] for path in large_image_profile({}).values()} == {
        "fastdds_large_images.xml"
    }
    assert large_image_profile({"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"}) == {}
