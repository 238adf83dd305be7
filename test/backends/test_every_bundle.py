"""Every shipped or learnt bundle, with every preset and backend."""

import numpy as np
import pytest
import torch
from support import write_folder

from dbnn_ros import Segmenter
from dbnn_ros.cli import main
from dbnn_ros.engine import network_size
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.store import Bundle
from dbnn_ros.settings import PRESETS, Settings

pytest.importorskip("onnxruntime")
SIZE = {"network_width": 224, "network_height": 168, "samples": 2, "device": "cpu"}
BACKENDS = [name for name in Settings.rules()["backend"].choices if name != "auto"]


@pytest.fixture(scope="module")
def learnt(tmp_path_factory, drive, backbone):
    place = tmp_path_factory.mktemp("learnt")
    folder = write_folder(place / "d", [(rgb, np.uint8(truth == 3)) for rgb, truth in drive[::3]])
    assert main(["learn", str(folder), "--add-to", "indoor", "--out", str(place / "b")]) == 0
    return place / "b"


@pytest.mark.parametrize("name", ["default", "indoor", "large", "learnt"])
def test_each_backend_and_preset_agrees_with_plain_pytorch(name, request):
    bundle = request.getfixturevalue("learnt") if name == "learnt" else name
    if name != "default":
        request.getfixturevalue("backbone")
    street, found = Street(), {}
    for backend in BACKENDS:
        base = Segmenter.load(bundle, backend=backend, **SIZE)
        assert base.engine.backend.name == backend
        for preset, values in {"": {}, **PRESETS}.items():
            own = base.fork(**{k: v for k, v in values.items() if Settings.rules()[k].live})
            found[backend, preset] = [own.step(street.render(n)[0], n / 15) for n in (50, 51, 52)][-1]
    for key, p in found.items():
        assert p.state == "ok" and (p.labels == found["torch", ""].labels).mean() > 0.85, key


@pytest.mark.parametrize(
    ("name", "device", "size"),
    [
        ("large", "cpu", (644, 364)),
        ("large", "cuda", (728, 420)),
        ("indoor", "cpu", (476, 364)),
        ("default", "cpu", (480, 360)),
    ],
)
def test_fast_takes_tokens_only_from_a_model_that_has_many_and_runs_on_a_cpu(name, device, size):
    assert network_size(Bundle.open(name), Settings.create("fast"), torch.device(device)) == size


@pytest.mark.parametrize("preset", ["", *PRESETS])
@pytest.mark.parametrize("before", [3, 4])
def test_a_small_object_acts_in_the_frame_in_which_it_appears(default, preset, before):
    values = {k: v for k, v in PRESETS.get(preset, {}).items() if Settings.rules()[k].live}
    segmenter, street = default.fork(**values), Street(crate=False)
    for index in range(before):
        segmenter.step(street.render(index)[0], index / 15)
    rgb, box = street.render(before)[0].copy(), np.s_[280:292, 234:246]
    rgb[box] = (200, 40, 30)
    alone = default.fork(method="dnn").step(rgb).hazard[box] >= 0.5
    assert alone.mean() > 0.5 and (segmenter.step(rgb, before / 15).hazard[box] >= 0.5).mean() > 0.5
