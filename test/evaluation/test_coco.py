"""Labels as annotation tools export them."""

import json

import numpy as np
import pytest
from support import write_folder

from dbnn_ros.data.recordings.coco import as_coco
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.util.classes import CAMVID
from dbnn_ros.util.errors import SourceError


def read(folder):
    return [
        frame.labels and frame.labels() for frame in open_source(str(folder), SourceOptions(classes=CAMVID))
    ]


@pytest.mark.parametrize(
    "file, name",
    [("annotations/instances_default.json", "frame0.png"), ("result.json", "images\\frame0.png")],
)
def test_polygons_come_back_as_the_labels_that_they_outline(tmp_path, drive, file, name):
    folder = write_folder(tmp_path, drive[:2], labels=False)
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text(as_coco({name: drive[0][1]}, CAMVID), "utf-8-sig")
    first, second = read(folder)
    assert second is None and (first == drive[0][1]).mean() > 0.9


def test_a_brushs_mask_is_read_by_columns_and_what_is_unclear_is_refused(tmp_path, drive):
    folder = write_folder(tmp_path, drive[:1], labels=False)
    coco = {
        "categories": [{"id": 7, "name": "Road"}],
        "images": [{"id": 1, "file_name": "frame0.png", "width": 128, "height": 96}],
    }

    def save(shape):
        annotations = [{"image_id": 1, "category_id": 7, "segmentation": shape}]
        (folder / "result.json").write_text(json.dumps(coco | {"annotations": annotations}))

    save({"counts": [96, 96, 126 * 96], "size": [96, 128]})
    assert np.array_equal(read(folder)[0], np.tile(np.where(np.arange(128) == 1, 3, 255), (96, 1)))
    for shape, words in (
        ({"counts": "abc"}, "compressed"),
        ([], "boxes will not do"),
        ([[1, 2, 3]], "cannot draw"),
    ):
        save(shape)
        with pytest.raises(SourceError, match=words):
            read(folder)
    write_folder(folder, drive[:1])
    with pytest.raises(SourceError, match="remove the one that is out of date"):
        read(folder)


def test_an_export_with_no_pictures_says_so_and_serves_as_the_labels(tmp_path, drive):
    folder, export = write_folder(tmp_path / "picked", drive[:1]), tmp_path / "export"
    (export / "images").mkdir(parents=True)
    (export / "result.json").write_text(as_coco({"../picked/images/frame0.png": drive[9][1]}, CAMVID))
    with pytest.raises(SourceError, match="give this one as --labels"):
        read(export)
    (frame,) = open_source(str(folder), SourceOptions(classes=CAMVID, labels=export))
    assert (frame.labels() == drive[9][1]).mean() > max((frame.labels() == drive[0][1]).mean(), 0.9)
