"""TF, the camera's model, depth and clouds, each against an independent reference."""

import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp
from world import SECOND, SIZE, K, intrinsics

from dbnn_ros import FrameError
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.sensors.camera_model import CameraModel
from dbnn_ros.sensors.ranging import read_cloud, read_depth
from dbnn_ros.sensors.transforms import Transforms
from dbnn_ros.util.errors import GeometryError

LENSES = [
    ("plumb_bob", (-0.28, 0.07, 0.002, -0.001, 0.0)),
    ("rational_polynomial", (0.5, -0.1, 0.001, 0.002, 0.01, 0.8, -0.05, 0.02)),
    ("rational_polynomial", (0.1, -0.02, 0.001, 0.002, 0, 0.2, 0, 0, 0.01, -0.004, -0.02, 0.003)),
    ("tilted", (0.1, -0.02, 0.001, 0.002, 0, 0.2, 0, 0, 0.01, -0.004, -0.02, 0.003, 0.05, -0.08)),
    ("equidistant", (0.05, -0.01, 0.002, 0.0)),
]


@pytest.mark.parametrize("name, d", LENSES)
def test_projection_is_opencvs_and_rays_undo_it(name, d):
    model = CameraModel.of(intrinsics(model=name, d=d), SIZE, rectified=False)
    points = np.random.default_rng(0).uniform((-0.5, -0.35, 1), (0.5, 0.35, 1), (200, 3))
    library = cv2.fisheye if model.fisheye else cv2
    expected = library.projectPoints(points[:, None], np.zeros(3), np.zeros(3), K, np.array(d))[0][:, 0].T
    *pixels, valid = model.project(3 * points.T)
    assert valid.all() and np.array_equal(pixels, np.rint(expected))
    np.testing.assert_allclose(model.rays(*expected), points.T, atol=2e-3)


def test_what_is_beside_or_behind_the_camera_does_not_fold_into_the_picture():
    model = CameraModel.of(intrinsics(d=(-0.28, 0, 0, 0, 0)), SIZE, rectified=False)
    assert model.project(np.array([[1.88, 0, 1], [0, 0, -1], [0.1, 0, 1]]).T)[2].tolist() == [
        False,
        False,
        True,
    ]


def matrix(place, rotation):
    return np.r_[np.c_[rotation.as_matrix(), place], [[0, 0, 0, 1]]]


def test_a_pose_goes_up_and_down_the_tree_and_between_stamps():
    tf, turns = Transforms(), Rotation.from_rotvec([[0, 0, 0.1], [0, 0.05, 0.3], [1, 0.2, 0], [0, 1, 1]])
    tf.add("odom", "base", np.r_[2, 0, 0, -turns[1].as_quat()], 2 * SECOND)
    tf.add("/odom", "/base", np.r_[0, 0, 0, turns[0].as_quat()], int(1.5 * SECOND))
    tf.add("base", "camera", np.r_[1, 2, 3, turns[2].as_quat()])
    tf.add("base", "lidar", np.r_[0, 0, 1, turns[3].as_quat()])
    camera, base = matrix((1, 2, 3), turns[2]), matrix((0.4, 0, 0), Slerp([0, 1], turns[:2])(0.2))
    np.testing.assert_allclose(tf.pose("camera", "odom", int(1.6 * SECOND), 0), base @ camera, atol=2e-3)
    expected = np.linalg.inv(matrix((0, 0, 1), turns[3])) @ camera
    np.testing.assert_allclose(tf.pose("camera", "lidar", 99 * SECOND, 0), expected, atol=1e-9)
    assert tf.pose("base", "odom", int(2.1 * SECOND), 0.2)[0, 3] == pytest.approx(2.4)
    with pytest.raises(GeometryError, match="0.30 s older"):
        tf.pose("base", "odom", int(2.3 * SECOND), 0.2)


def test_the_buffer_stays_bounded_and_starts_again_with_the_clock():
    tf = Transforms()
    for step in range(1, 600):
        tf.add("odom", "base", np.r_[step, 0, 0, 0, 0, 0, 1.0], step * SECOND // 10)
    with pytest.raises(GeometryError, match="newer"):
        tf.pose("base", "odom", 40 * SECOND, 0.2)
    tf.add("odom", "base", np.r_[7, 0, 0, 0, 0, 0, 1.0], SECOND)
    tf.add("odom", "base", np.full(7, np.nan), SECOND)
    assert tf.pose("base", "odom", SECOND, 0)[0, 3] == 7


def test_depth_in_each_of_its_forms():
    metres = np.array([[0, 1.5], [2.25, 8]], np.float32)
    millimetres, header = np.uint16(1000 * metres), BAG.header(0, "")
    inverse = np.where(metres > 0, 10100 / np.maximum(metres, 1) - 1009, 0).round().astype(np.uint16)

    def compressed(form, stored):
        return SimpleNamespace(
            format=form, data=struct.pack("<iff", 0, 10100, -1009) + cv2.imencode(".png", stored)[1].tobytes()
        )

    for message in (
        BAG.image(header, metres, "32FC1"),
        BAG.image(header, np.where(metres > 0, millimetres, 65535).astype(np.uint16), "16UC1"),
        compressed("16UC1; compressedDepth png", millimetres),
        compressed("32FC1; compressedDepth", inverse),
    ):
        np.testing.assert_allclose(np.multiply(*read_depth(message)), metres, atol=5e-3)
    with pytest.raises(FrameError, match="mono8, not 16UC1"):
        read_depth(BAG.image(header, np.uint8(metres), "mono8"))


def test_a_cloud_with_padding_other_fields_and_holes():
    cloud = np.zeros(
        3,
        {
            "names": ["i", "z", "x", "y"],
            "formats": ["u1", "f4", "f4", "f4"],
            "offsets": [0, 4, 8, 12],
            "itemsize": 32,
        },
    )
    cloud["x"], cloud["y"], cloud["z"] = (1, np.nan, 3), 5, 6
    message = BAG.cloud(BAG.header(0, ""), cloud)
    assert read_cloud(message, 100).T.tolist() == [[1, 5, 6], [3, 5, 6]]
    message.width = 4
    with pytest.raises(FrameError, match="96 bytes do not hold"):
        read_cloud(message, 100)


def test_a_wrong_row_step_does_not_matter_where_the_size_is_right():
    message = BAG.cloud(BAG.header(0, ""), np.arange(1, 13, dtype="f4").reshape(3, 4))
    message.height, message.width, message.row_step = 2, 2, 48
    assert read_cloud(message, 100)[0].tolist() == [1, 2, 3, 4]


def test_a_late_transform_a_self_transform_and_a_jump_do_no_further_harm():
    tf, tenth = Transforms(), SECOND // 10
    for step in range(10, 40):
        tf.add("odom", "base", np.r_[step / 10, 0, 0, 0, 0, 0, 1.0], step * tenth)
    tf.add("odom", "base", np.r_[2, 0, 0, 0, 0, 0, 1.0], 20 * tenth)
    tf.add("base", "base", np.r_[9, 0, 0, 0, 0, 0, 1.0], 39 * tenth)
    assert tf.pose("base", "odom", 38 * tenth, 0.1)[0, 3] == pytest.approx(3.8)
    tf.add("odom", "base", np.r_[50, 0, 0, 0, 0, 0, 1.0], 40 * tenth)
    assert tf.pose("base", "odom", 41 * tenth, 0.2)[0, 3] == pytest.approx(50.1)
