import numpy as np
import pytest

from dbnn_ros.data.synthetic.augmentation import StrongAugmentation
from dbnn_ros.data.synthetic.nuisance import ground_class
from dbnn_ros.data.synthetic.objects import paste_anomalies
from dbnn_ros.util.classes import ANOMALY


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
    everything = StrongAugmentation(3, lambda _: drive[5], with_objects=1)
    for seed in range(40):
        for disguise in (everything, StrongAugmentation(3, lambda _: drive[5], with_objects=0)):
            rgb, labels = (part[window].copy() for part in drive[0])
            rgb = disguise(np.random.default_rng(seed), rgb, labels)
            assert (rgb.dtype, rgb.shape) == (np.uint8, (*size, 3))
        assert ANOMALY not in labels and not np.array_equal(rgb, drive[0][0][window])
