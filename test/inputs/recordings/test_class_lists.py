import pytest

from dbnn_ros import SourceError
from dbnn_ros.data.class_list import read_classes
from dbnn_ros.data.recordings.schemes import read_scheme
from dbnn_ros.util.classes import Classes

NAMES, COLOURS = ["sky", "wet road"], [(1, 2, 3), (128, 64, 128)]


def saved(tmp_path, text, name="classes.txt"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        "0 sky\n1 wet road",
        "1: wet road\n0: sky",
        "Pixel Value, Class\n0, sky\n1, wet road",
        "sky  # above\nwet road # below",
        "name,id\nsky,0\nwet road,1",
        "__ignore__\nsky\nwet road",
        "class_name\nsky\nwet road,",
    ],
)
def test_lists_with_ids_headings_and_comments(tmp_path, text):
    assert read_classes(saved(tmp_path, text)) == Classes.named(NAMES)


@pytest.mark.parametrize(
    "text",
    [
        'name,r,g,b\nsky,1,2,3\n"wet road",128,64,128',
        "1 2 3\tsky\n128 64 128\t\twet road",
        "# label:color_rgb:parts:actions\nsky:1,2,3::\nwet road:128,64,128::",
        "id;name;red;green;blue\n0;sky;1;2;3\n1;wet road;128;64;128",
        "id,name,r,g,b\n0.0,sky,1,2,3\n1.0,wet road,128,64,128",
        "sky #010203\nwet road #804080",
    ],
)
def test_lists_with_colours(tmp_path, text):
    assert read_classes(saved(tmp_path, text)) == Classes.named(NAMES, COLOURS)


@pytest.mark.parametrize(
    "names", [["lane 1", "lane 2"], ["30 zone", "road, route"], ["red", "08", "y"], ["train", "car"]]
)
def test_odd_names_stay_names(tmp_path, names):
    assert list(read_classes(saved(tmp_path, "\n".join(names))).names) == names


@pytest.mark.parametrize(
    "text, words",
    [
        ("1 sky\n2 road", "no class for the id 0"),
        ("0 sky\n0 road", "the id 0 is given twice"),
        ('{"0": "sky"}', "it is JSON"),
        ("sky,1,2\nroad,3,4", "columns that are not known"),
        ("sky 1 2 300\nroad", "goes past 255"),
        ("sky\nroad\0", "a control character"),
        ("# nothing", "names no class"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, words):
    with pytest.raises(SourceError, match=words):
        read_classes(saved(tmp_path, text))


def test_labels_may_have_void_twice_and_gaps_in_their_ids(tmp_path):
    assert read_scheme(saved(tmp_path, "void\nroad\nvoid")).names == ("void", "road", "void")
    assert read_scheme(saved(tmp_path, "1 sky\n3 road\n255 void")).names == ("", "sky", "", "road")
