import numpy as np
import pytest

from dbnn_ros.data.synthetic.augmentation import StrongAugmentation
from dbnn_ros.data.synthetic.floors import furnish
from dbnn_ros.data.synthetic.nuisance import ground_class, weather_ground
from dbnn_ros.data.synthetic.objects import cover_lens, paste_anomalies, paste_debris, paste_distant
from dbnn_ros.util.classes import ANOMALY, VOID


def test_the_ground_is_the_road(drive):
    assert ground_class([truth for _, truth in drive]) == 3


@pytest.mark.parametrize("seed", range(5))
def test_strange_is_labelled_where_the_picture_changed(drive, seed):
    rgb, labels = (part.copy() for part in drive[0])
    paste_anomalies(np.random.default_rng(seed), rgb, labels, 3, [np.full((9, 9, 4), 255, np.uint8)], 4)
    change, strange = np.abs(rgb.astype(int) - drive[0][0]).max(2), labels == ANOMALY
    assert change[strange].mean() > 20 and np.median(change[~strange]) == 0
    assert np.array_equal(labels[~strange], drive[0][1][~strange])


@pytest.mark.parametrize("size", [(96, 128), (16, 16), (32, 128)])
def test_nuisances_add_no_object_at_any_size(drive, size):
    window = np.s_[-size[0] :, : size[1]]
    everything = StrongAugmentation(3, lambda _: drive[5], with_objects=1, kind="street")
    for seed in range(40):
        for disguise in (everything, StrongAugmentation(3, lambda _: drive[5], with_objects=0)):
            rgb, labels = (part[window].copy() for part in drive[0])
            rgb = disguise(np.random.default_rng(seed), rgb, labels)
            assert (rgb.dtype, rgb.shape) == (np.uint8, (*size, 3))
        assert ANOMALY not in labels and not np.array_equal(rgb, drive[0][0][window])


def test_distant_objects_are_small_and_stand_on_the_far_ground():
    found = []
    for seed in range(20):
        rgb, labels = np.full((200, 200, 3), 120, np.uint8), np.zeros((200, 200), np.uint8)
        labels[100:] = 3
        paste_distant(np.random.default_rng(seed), rgb, labels, 3, ())
        found.append(labels == ANOMALY)
    rows = np.flatnonzero(np.any(found, axis=(0, 2)))
    assert rows[0] > 70 and rows[-1] < 165
    assert 10 < np.sum(found, axis=(1, 2)).mean() < 200


def test_debris_lies_on_the_ground_and_often_has_its_colour():
    alike = []
    for seed in range(30):
        rgb, labels = np.full((200, 200, 3), (160, 80, 40), np.uint8), np.zeros((200, 200), np.uint8)
        labels[120:] = 3
        paste_debris(np.random.default_rng(seed), rgb, labels, 3, ())
        assert not (labels[:50] == ANOMALY).any()
        red, green, blue = rgb[labels == ANOMALY].T
        alike += list((red > 1.4 * green) & (green > 1.4 * blue))
    assert len(alike) > 3000 and 0.3 < np.mean(alike) < 0.8


def test_spilt_wear_hides_where_the_road_ends():
    rgb, ground = np.full((120, 160, 3), 100, np.uint8), np.zeros((120, 160), bool)
    ground[60:, :80] = True

    def step_at_the_kerb(spill):
        worn = np.array(
            [weather_ground(np.random.default_rng(n), rgb, ground, spill) for n in range(20)], int
        )
        assert (worn[:, :30] == 100).all(), "the sky is not worn"
        return np.abs(np.median(worn[:, 60:, 79] - worn[:, 60:, 80], axis=1)).mean()

    assert step_at_the_kerb(spill=False) > 15 and step_at_the_kerb(spill=True) < 2


@pytest.mark.parametrize("draw", [lambda r, rgb, ids: furnish(r, rgb, ids, ids == 3), cover_lens])
def test_what_is_drawn_on_a_floor_or_a_lens_is_labelled_only_where_it_shows(drive, draw):
    changes = []
    for seed in range(25):
        rgb, labels = (part.copy() for part in drive[0])
        rgb = draw(np.random.default_rng(seed), rgb, labels)
        assert set(labels.ravel().tolist()) <= {ANOMALY, VOID, *drive[0][1].ravel().tolist()}
        now_floor = (labels == 3) & (drive[0][1] != 3)
        assert not now_floor.any() or (rgb != drive[0][0])[now_floor].mean() > 0.9
        if (strange := labels == ANOMALY).any():
            changes.append(np.abs(rgb.astype(int) - drive[0][0])[strange].max())
    assert len(changes) > 10 and min(changes) > 10


@pytest.mark.parametrize("size", [(16, 16), (32, 128), (96, 20)])
def test_indoor_augmentation_takes_any_size_and_any_share_of_floor(drive, size):
    augment = StrongAugmentation(3, lambda _: drive[5], kind="indoor")
    for seed in range(24):
        rgb, labels = (part[seed * 4 :][: size[0], : size[1]].copy() for part in drive[0])
        shown = augment(np.random.default_rng(seed), rgb, labels)
        assert (shown.dtype, shown.shape) == (np.uint8, rgb.shape)
