import numpy as np
import pytest

from dbnn_ros import SourceError
from dbnn_ros.data.recordings.label_map import match
from dbnn_ros.data.recordings.labels import LabelReader
from dbnn_ros.data.recordings.schemes import BUILT_IN, Scheme
from dbnn_ros.util.classes import CAMVID, Classes

CITYSCAPES = Classes.named(BUILT_IN["cityscapes-train"].names)
MODEL = Classes.named(["sky", "road, route", "car", "bus"])


def sets(classes, scheme, renames):
    ids, grouping = match(classes, scheme, renames)
    return {
        name: {classes.mask_names[i] for i in grouping.groups.get(index, ())} for name, index in ids.items()
    }


def test_several_to_one_one_to_several_and_the_rest():
    scheme = Scheme(("lane", "ramp", "vehicle", "debris", "else", "bonnet"))
    renames = {"Lane, ramp": "road, route", "vehicle": "car, Bus", "debris": "unknown", "else": "*"}
    assert sets(MODEL, scheme, renames | {"bonnet": "void"}) == {
        "lane": {"road, route"},
        "ramp": {"road, route"},
        "vehicle": {"car", "bus"},
        "debris": {"unknown"},
        "else": {"sky"},
        "bonnet": set(),
    }
    assert sets(MODEL, Scheme(("a", "sky")), {"a": "not:sky,road, route"})["a"] == {"car", "bus"}


@pytest.mark.parametrize(
    "renames, words",
    [
        ({"a": "car,bus", "b": "bus"}, "both take the class 'bus'"),
        ({"a": "not:cra", "b": "sky"}, "no class 'cra'; did you mean 'car'"),
        ({"a": "not:sky", "b": "sky", "c": "car"}, "the labels have no class 'c'"),
        ({"a": "not:sky,car,bus,road, route", "b": "sky"}, "leaves no class"),
    ],
)
def test_a_map_that_contradicts_itself_or_the_model_is_refused(renames, words):
    with pytest.raises(SourceError, match=words):
        match(MODEL, Scheme(("a", "b")), renames)


def test_cityscapes_and_camvid_meet_in_both_directions():
    assert sets(CITYSCAPES, BUILT_IN["camvid"], {})["car"] == {"car", "truck", "bus", "train"}
    assert sets(CAMVID, BUILT_IN["cityscapes"], {})["truck"] == {"car"}
    assert all(len(found) <= 1 for found in sets(CITYSCAPES, BUILT_IN["cityscapes"], {}).values())
    reader = LabelReader(CAMVID, BUILT_IN["cityscapes-train"])
    assert reader.convert(np.uint8([[0, 14, 255]]), "").tolist() == [[3, 8, 255]]
    assert reader.convert(np.uint8([[(0, 0, 70), (220, 20, 60)]]), "").tolist() == [[8, 9]]
