"""A partly covered lens, through a whole Segmenter."""

import cv2
import numpy as np
import pytest
from support import TINY

from dbnn_ros import Segmenter
from dbnn_ros.images.pictures import encode
from dbnn_ros.images.street.scene import Street
from dbnn_ros.outputs.status import OK, WARN, Status

ROWS, COLUMNS = np.mgrid[:360, :480]
COVERS = {
    "mud": (190 + 20 * np.sin(COLUMNS / 40) < ROWS, (105, 98, 90)),
    "blob": ((ROWS - 270) ** 2 + (COLUMNS - 200) ** 2 < 75**2, (30, 25, 20)),
    "side": (COLUMNS > 300, (120, 120, 120)),
}


@pytest.fixture(scope="module")
def street():
    scene = Street()
    return [scene.render(index)[0] for index in range(12)]


def filmed(frames, cover=None):
    """With the noise and the flicker of a real camera."""
    rng = np.random.default_rng(0)
    for rgb in frames:
        if cover:
            alpha = cv2.GaussianBlur(COVERS[cover][0].astype(np.float32), (0, 0), 3)[..., None]
            rgb = rgb + alpha * (np.array(COVERS[cover][1]) - rgb)
        yield np.uint8(
            (rgb * rng.normal(1, 0.02) + rng.normal(0, 2, rgb.shape[:2])[..., None] * 0.7).clip(0, 255)
        )


def run(segmenter, frames):
    return [segmenter.step(rgb) for rgb in frames]


@pytest.fixture(scope="module")
def plain():
    return Segmenter.load(
        TINY, method="dnn", backend="torch", device="cpu", network_width=480, network_height=360
    )


@pytest.mark.parametrize(("width", "height"), [(480, 360), (728, 420)])
def test_a_part_that_is_noise_is_never_safe(street, width, height):
    plain = Segmenter.load(TINY, method="dnn", backend="torch", network_width=width, network_height=height)
    rgb = street[0].copy()
    rgb[240:] = np.random.default_rng(0).integers(256, size=rgb[240:].shape)
    p = plain.fork().step(rgb)
    assert p.state == "ok" and p.hazard[240:].min() == 1 and 0.33 < p.summary["hidden_share"] < 0.5


@pytest.mark.parametrize("cover", COVERS)
def test_a_cover_is_never_safe_and_shows_in_the_status(plain, street, cover):
    hidden = COVERS[cover][0]
    p = run(plain.fork(), filmed(street[:10], cover))[-1]
    assert (p.hazard[hidden] == 1).mean() > 0.99 and (p.mask[hidden] == p.unknown_id).mean() > 0.99
    assert (p.confidence[hidden] == 0).mean() > 0.99 and (p.confidence[~hidden] > 0).mean() > 0.7
    status = Status.of(p)
    assert status.level == WARN and "clean the lens" in status.message
    assert status.values["hidden_share"] == pytest.approx(hidden.mean() + 0.1, abs=0.1), (
        "it takes a rim, and any sky"
    )


@pytest.mark.parametrize("before", [0, 3])
@pytest.mark.parametrize("cover", COVERS)
def test_a_cover_is_not_safe_even_in_the_frame_in_which_it_comes(default, street, cover, before):
    p = run(default.fork(), [*filmed(street[:before]), *filmed([street[before]], cover)])[-1]
    assert (p.hazard[COVERS[cover][0]] == 1).mean() > 0.99 and "clean the lens" in Status.of(p).message


def test_the_verdict_is_held_while_the_robot_stands_and_clears_when_the_cover_goes(plain, street):
    segmenter = plain.fork(lens_network=False)  # As for a cover that the network misses.
    held = run(segmenter, filmed(street[:10] + [street[9]] * 8, "mud"))[-1]
    assert (held.hazard[COVERS["mud"][0]] == 1).mean() > 0.99
    assert Status.of(segmenter.step(street[9])).level == OK


def crossing(street):
    """A lorry passes the standing robot, in front of plain tarmac."""
    for index in range(12):
        rgb = street[0].copy()
        rgb[60:200, 40 * index : 40 * index + 220] = np.rot90(street[5])[:140, :220][:, : 480 - 40 * index]
        yield rgb


@pytest.mark.parametrize(
    "scene",
    [
        lambda street: street,
        lambda street: [street[0]] * 12,
        lambda street: [rgb * 0.25 for rgb in street],
        lambda street: [rgb * 0.35 + 130 for rgb in street],
        crossing,
    ],
    ids=["driving", "standing", "dusk", "fog", "traffic"],
)
def test_a_clear_lens_raises_no_warning(plain, street, scene):
    assert {Status.of(p).level for p in run(plain.fork(), filmed(scene(street)))} == {OK}


def test_a_self_mask_takes_the_warning_away(plain, street, tmp_path):
    body = cv2.dilate(np.uint8(255) * COVERS["mud"][0], np.ones((9, 9)))
    (tmp_path / "body.png").write_bytes(encode(body, ".png"))
    p = run(plain.fork(self_mask=str(tmp_path / "body.png")), filmed(street[:10], "mud"))[-1]
    assert Status.of(p).level == OK and (p.hazard[body > 0] == 1).all()
