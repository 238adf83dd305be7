"""ONNX, TorchScript and torch.export files."""

import numpy as np
import pytest
import torch
from outside_models import Around, Hourglass, Net, Tokens, briefly_trained
from support import SMALL

from dbnn_ros import BundleError, Segmenter, import_model
from dbnn_ros.io.model import load_model

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.randn(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))


def as_onnx(model, path, example=X, opset_version=17, **options):
    torch.onnx.export(model.eval(), example, path, dynamo=False, opset_version=opset_version, **options)
    return path


def with_external_data(model, path):
    whole = onnx.load(as_onnx(model, path))
    onnx.save(whole, path, save_as_external_data=True, location="weights.data", size_threshold=64)
    return path


FORMATS = {
    "new.onnx": as_onnx,
    "old.onnx": lambda model, path: as_onnx(model, path, opset_version=14),
    "free.onnx": lambda m, path: as_onnx(m, path, input_names=["x"], dynamic_axes={"x": [0, 2, 3]}),
    "outside.onnx": with_external_data,
    "traced.pt": lambda model, path: torch.jit.trace(model, X).save(path),
    "exported.pt2": lambda model, path: torch.export.save(torch.export.export(model, (X,)), path),
}


@pytest.mark.parametrize(
    "name, kind", [*((name, Hourglass) for name in FORMATS), ("new.onnx", Tokens), ("old.onnx", Net)]
)
def test_every_format_gives_the_originals_logits(tmp_path, name, kind):
    model = kind()
    model(3 * X)
    FORMATS[name](model.eval(), tmp_path / name)
    states_its_size = name not in ("free.onnx", "traced.pt")
    bundle = import_model(tmp_path / name, tmp_path / "b", size=None if states_its_size else SMALL)
    assert bundle.manifest.input.size == SMALL
    torch.testing.assert_close(load_model(bundle).network(X), model(X), atol=1e-4, rtol=1e-4)


def test_picking_by_coordinates_as_the_newer_exporter_writes_adaptive_pooling(tmp_path):
    model = onnx.load(as_onnx(torch.nn.Conv2d(3, 4, 1), tmp_path / "m.onnx"))
    places = np.stack(np.meshgrid(range(-96, 0, 2), range(127, 0, -2), indexing="ij"), axis=-1)
    graph, node = model.graph, onnx.helper.make_node
    graph.initializer.append(onnx.numpy_helper.from_array(places.astype(np.int64), "places"))
    graph.node.append(node("Transpose", [graph.output[0].name], ["last"], perm=[2, 3, 0, 1]))
    graph.node.append(node("GatherND", ["last", "places"], ["picked"]))
    graph.node.append(node("Transpose", ["picked"], ["first"], perm=[2, 3, 0, 1]))
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("first", 1, [1, 4, 48, 64]))
    onnx.save(model, tmp_path / "m.onnx")
    weights = [torch.tensor(onnx.numpy_helper.to_array(part)) for part in graph.initializer[:2]]
    network = load_model(import_model(tmp_path / "m.onnx", tmp_path / "b")).network
    torch.testing.assert_close(network(X), torch.conv2d(X, *weights).flip(3)[..., ::2, ::2])


def test_a_graph_gets_a_posterior_in_every_layer_and_runs_on_every_backend(tmp_path, dbnn, drive, folder):
    file, bundle = as_onnx(briefly_trained(Hourglass(), drive), tmp_path / "m.onnx"), tmp_path / "b"
    dbnn("import", file, "--out", bundle)
    dbnn("fit", bundle, folder, "--frames", 4, "--rank", 16, "--novelty-steps", 2, "--threads", 1)
    fitted = load_model(bundle).weight_source().forms
    assert len(fitted) == 6 and any("ConvTranspose" in name for name in fitted)
    first, *others = (
        Segmenter.load(bundle, samples=4, device="cpu", backend=backend).step(drive[0][0])
        for backend in ("torch", "onnx", "onnx-int8")
    )
    assert first.epistemic.mean() > 1e-4 and first.novelty.std() > 0
    for p, tolerance in zip(others, (1e-4, 0.02), strict=True):
        assert np.abs(p.probabilities - first.probabilities).mean() < tolerance


@pytest.mark.parametrize(
    "closing",
    [
        lambda y: y.softmax(1),
        lambda y: y.log_softmax(1),
        lambda y: y.argmax(1),
        lambda y: y.softmax(1).argmax(1, True).byte(),
    ],
)
def test_a_closing_softmax_or_arg_max_is_cut_off(tmp_path, closing):
    inner = Hourglass().eval()
    bundle = import_model(as_onnx(Around(inner, after=closing), tmp_path / "m.onnx"), tmp_path / "b")
    torch.testing.assert_close(load_model(bundle).network(X), inner(X), atol=1e-4, rtol=1e-4)


def test_bgr_bytes_with_the_channels_last(tmp_path, frames):
    inner = Hourglass().eval()
    model = Around(
        inner, lambda x: x.permute(0, 3, 1, 2).float() / 64 - 2, lambda y: y.permute(0, 2, 3, 1).softmax(3)
    )
    bgr = torch.from_numpy(frames[0][None, ..., ::-1].copy())
    loaded = load_model(
        import_model(as_onnx(model, tmp_path / "m.onnx", bgr), tmp_path / "b", channels="bgr")
    )
    ours = loaded.network(loaded.to_input(frames[0])).softmax(1).permute(0, 2, 3, 1)
    torch.testing.assert_close(ours, model(bgr), atol=1e-4, rtol=0)


def test_a_grey_model_with_its_own_scale(tmp_path, frames):
    model = Hourglass(depth=1).eval()
    file = as_onnx(model, tmp_path / "m.onnx", X[:, :1])
    loaded = load_model(import_model(file, tmp_path / "b", scale=1, mean=[100], std=[50]))
    grey = torch.from_numpy(frames[0] @ np.float32([0.299, 0.587, 0.114]))[None, None]
    torch.testing.assert_close(
        loaded.network(loaded.to_input(frames[0])), model((grey - 100) / 50), atol=1e-4, rtol=0
    )


def test_several_outputs_need_a_choice(tmp_path):
    inner = Hourglass().eval()
    file = as_onnx(Around(inner, after=lambda y: (-y, y)), tmp_path / "m.onnx", output_names=["side", "main"])
    with pytest.raises(BundleError, match="several outputs: side .*main .*--output"):
        import_model(file, tmp_path / "b")
    bundle = import_model(file, tmp_path / "b", output="main")
    torch.testing.assert_close(load_model(bundle).network(X), inner(X), atol=1e-4, rtol=1e-4)


def test_each_refusal_names_the_true_cause(tmp_path, dbnn):
    def refusal(file, *options):
        return dbnn("import", file, "--out", tmp_path / "b", *options, fails=True)

    model = Hourglass().eval()
    assert "CumSum" in refusal(as_onnx(Around(model, after=lambda y: y.cumsum(2)), tmp_path / "m.onnx"))
    for name in ("new.onnx", "traced.pt", "exported.pt2"):
        FORMATS[name](model, file := tmp_path / name)
        file.write_bytes(file.read_bytes()[:-900])
        assert "truncated" in refusal(file)
    file = with_external_data(model, tmp_path / "m.onnx")
    (tmp_path / "classes.txt").write_text("road\nsky\n")
    assert "11 classes, but 2 are named" in refusal(file, "--classes", tmp_path / "classes.txt")
    assert "fixed at 128x96" in refusal(file, "--size", "64x64")
    (tmp_path / "weights.data").unlink()
    assert "file beside it" in refusal(file)
    assert "TensorRT" in refusal(file.rename(tmp_path / "m.engine"))
    assert not (tmp_path / "b").exists()
