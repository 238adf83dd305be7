"""Crop, rotation, the self mask and the network's shape."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image
from support import QUICK, TINY, write_folder

from dbnn_ros import FrameError, Segmenter, SettingError
from dbnn_ros.io.self_mask import read_self_mask
from dbnn_ros.model.networks.input import InputSpec

MAPS = (
    "labels",
    "confidence",
    "entropy",
    "epistemic",
    "support",
    "mask",
    "hazard",
    "novelty",
    "probabilities",
)
BODY = np.zeros((96, 128), bool)
BODY[70:, 20:100] = True


def last(segmenter, frames):
    return [segmenter.step(rgb) for rgb in frames[:3]][-1]


@pytest.fixture
def mask(tmp_path):
    Image.fromarray(BODY).save(tmp_path / "body.png")
    return str(tmp_path / "body.png")


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_a_turned_and_cropped_camera_gives_the_upright_result_in_its_own_pixels(novel, frames, rotation):
    def as_mounted(values, fill=0):
        turned = np.rot90(values, rotation // 90)
        return np.pad(turned, [(7, 9), (3, 30), (0, 0)][: values.ndim], constant_values=fill)

    crop = {"crop_left": 3, "crop_top": 7, "crop_right": 30, "crop_bottom": 9}
    p = last(novel.fork(rotation=rotation, **crop), [as_mounted(rgb) for rgb in frames])
    upright = last(novel.fork(), frames)
    for name, fill in {
        "labels": 11,
        "mask": 11,
        "confidence": 0,
        "hazard": 1,
        "novelty": 1,
        "support": 0,
    }.items():
        assert np.array_equal(getattr(p, name), as_mounted(getattr(upright, name), fill)), name
    np.testing.assert_allclose(p.probabilities.sum(0), 1, atol=1e-5)
    assert p.summary == upright.summary
    assert p.mean(p.confidence) == pytest.approx(upright.confidence.mean())
    small = p.resized((20, 16))
    assert all(getattr(small, name).shape[-2:] == (16, 20) for name in MAPS)
    assert (small.hazard[:, -3:] == 1).all() and small.hazard.min() < 0.5


def test_the_body_is_unknown_and_stays_out_of_the_statistics(tiny, frames, mask):
    p, bare = last(tiny.fork(self_mask=mask), frames), last(tiny.fork(), frames)
    assert (bare.hazard[BODY] < 0.5).mean() > 0.5
    assert (p.hazard[BODY] == 1).all() and (p.mask[BODY] == 11).all() and not p.confidence[BODY].any()
    assert np.array_equal(p.mask[~BODY], bare.mask[~BODY])
    assert p.summary["mean_epistemic"] == pytest.approx(bare.epistemic[~BODY].mean(), rel=0.05)
    assert p.summary["mean_epistemic"] > 1.05 * bare.summary["mean_epistemic"]
    large = tiny.fork(self_mask=mask).step(cv2.resize(frames[0], (640, 480)))
    assert np.array_equal(large.outside, BODY.repeat(5, 0).repeat(5, 1))


def test_evaluation_leaves_the_body_out(tmp_path, dbnn, drive, tiny, mask):
    folder = write_folder(tmp_path / "in", drive[:1])
    dbnn(
        "evaluate", folder, "--methods", "dnn", "--set", f"self_mask={mask}", "--out", tmp_path / "e", *QUICK
    )
    row, (rgb, truth) = json.loads((tmp_path / "e/metrics.json").read_text())["methods"]["dnn"], drive[0]
    p = tiny.fork(method="dnn").step(rgb)
    assert row["acc"] == pytest.approx(100 * (p.labels == truth)[~BODY & (truth != 255)].mean())
    assert row["unknown"] == pytest.approx(100 * (p.mask == 11)[~BODY].mean())


@pytest.mark.parametrize(
    "name, picture",
    [
        ("ones.png", BODY.astype(np.uint8)),
        ("deep.png", BODY.astype(np.uint16) * 65535),
        ("red.png", BODY[..., None] * np.uint8([255, 0, 0])),
        ("layer.png", BODY[..., None] * np.uint8([0, 0, 0, 255])),
        ("opaque.png", np.dstack([BODY * np.uint8(255)] * 3 + [np.full(BODY.shape, 255, np.uint8)])),
        ("lossy.jpg", BODY * np.uint8(255)),
    ],
)
def test_a_self_mask_as_editors_save_it(tmp_path, name, picture):
    Image.fromarray(picture).save(tmp_path / name)
    assert np.array_equal(read_self_mask(tmp_path / name), BODY)


def test_a_mounting_that_does_not_fit_names_its_cause(tiny, frames, tmp_path, mask):
    for name, picture in {"photo": frames[0], "blank": frames[0] * 0}.items():
        Image.fromarray(picture).save(tmp_path / f"{name}.png")
        with pytest.raises(SettingError, match="in white, and all else in black"):
            tiny.fork(self_mask=str(tmp_path / f"{name}.png"))
    with pytest.raises(SettingError, match="cannot read the picture /no/mask.png"):
        Segmenter.load(TINY, self_mask="/no/mask.png")
    with pytest.raises(SettingError, match="0, 90, 180 or 270"):
        tiny.fork(rotation=45)
    with pytest.raises(FrameError, match="leaves nothing of a 128x96 frame"):
        tiny.fork(crop_top=50, crop_bottom=46).step(frames[0])
    with pytest.raises(FrameError, match="self_mask is 128x96 and the frame 96x128"):
        tiny.fork(self_mask=mask).step(np.rot90(frames[0]))
    with pytest.raises(FrameError, match="covers all"):
        tiny.fork(self_mask=mask, crop_top=80, crop_left=30, crop_right=40).step(frames[0])


@pytest.mark.parametrize(
    "view, size", [((1242, 375), (744, 232)), ((1920, 1440), (480, 360)), ((720, 1280), (312, 552))]
)
def test_the_networks_shape_follows_the_cameras_at_the_same_cost(view, size):
    assert InputSpec().shaped_like(view).size == size and 0.95 < size[0] * size[1] / (480 * 360) <= 1


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_one_engine_serves_cameras_of_any_shape(novel, frames, backend):
    if backend == "onnx":
        pytest.importorskip("onnxruntime")
    options = {"bundle": novel.engine.bundle.path, "method": "dnn", "device": "cpu"}
    following = Segmenter.load(backend=backend, follow_shape=True, **options)
    for camera, (width, height) in {(300, 100): (192, 64), (100, 300): (64, 192)}.items():
        rgb = cv2.resize(frames[0], camera)
        p = following.step(rgb)
        fixed = Segmenter.load(backend="torch", network_width=width, network_height=height, **options).step(
            rgb
        )
        np.testing.assert_allclose(p.probabilities, fixed.probabilities, atol=1e-3)
        np.testing.assert_allclose(p.novelty, fixed.novelty, atol=1e-3)
