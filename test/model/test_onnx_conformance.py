"""The onnx package's own node tests, on every operator that the importer claims."""

import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from dbnn_ros import BundleError, import_model
from dbnn_ros.importers.lowering import CLAIMED, lower
from dbnn_ros.io.model import load_model
from dbnn_ros.model.networks.lowered import Lowered


def node_tests():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for case in cases:
        (inputs, outputs), nodes = case.data_sets[0], case.model.graph.node
        plain = all(
            isinstance(v, np.ndarray | np.generic) and v.dtype.kind in "fiub" for v in (*inputs, *outputs)
        )
        if plain and len(nodes) == 1 and nodes[0].op_type in CLAIMED and inputs[0].dtype == np.float32:
            yield case.name, case.model, inputs, outputs[0]


def as_picture_model(model, inputs):
    """The first input stays one, and the others become weights. The sign keeps a softmax from being cut."""
    graph = model.graph
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), i.name)
        for i, v in zip(graph.input[1:], inputs[1:], strict=True)
    )
    del graph.input[1:]
    graph.node.append(helper.make_node("Cast", [graph.output[0].name], ["float"], to=TensorProto.FLOAT))
    graph.node.append(helper.make_node("Neg", ["float"], ["negated"]))
    model.ir_version = min(model.ir_version, 10)
    return model


@torch.no_grad()
def test_each_is_right_or_is_refused_by_its_operators_name():
    outcomes, wrong = Counter(), []
    for name, model, inputs, expected in node_tests():
        op, given = model.graph.node[0].op_type, torch.from_numpy(np.array(inputs[0]))
        try:
            lowering = lower(
                as_picture_model(model, inputs),
                "negated",
                torch.randn(given.shape, generator=torch.Generator().manual_seed(0)),
            )
        except BundleError as error:
            outcomes["runtime" if "ONNX Runtime" in str(error) else "refused"] += 1
            wrong += [] if op in str(error) or "ONNX Runtime" in str(error) else [(name, str(error))]
            continue
        network = Lowered(*(lowering.network[key] for key in ("steps", "shape", "output"))).eval()
        network.load_state_dict(lowering.weights, strict=False)
        found = -network(given).numpy()
        outcomes["right"] += 1
        if found.shape != expected.shape or not np.allclose(found, expected, 1e-3, 1e-4, equal_nan=True):
            wrong.append((name, "wrong"))
    assert not wrong and outcomes["right"] > 250 and outcomes["right"] > 4 * outcomes["refused"]


class Net(torch.nn.Module):
    def __init__(self, form=""):
        super().__init__()
        torch.manual_seed(0)
        self.form, self.body, self.head = form, torch.nn.Conv2d(3, 8, 3, padding=1), torch.nn.Conv2d(8, 3, 1)

    def forward(self, x):
        x = self.body(x).tanh()
        if self.form == "scaled":
            x = torch.nn.functional.interpolate(x, scale_factor=0.5, mode="bilinear")
        if self.form == "batched":
            x = x.reshape(x.shape[0], 8, -1).softmax(2).reshape(x.shape) + x
        scores = self.head(x)
        if self.form == "resized labels":
            return torch.nn.functional.interpolate(scores.argmax(1, keepdim=True).float(), scale_factor=2.0)
        return scores


class Keyed(Net):
    def forward(self, x):
        return {"aux": self.body(x)[:, :3], "out": self.head(self.body(x).tanh())}


def exported(path, net, example):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net.eval(), example, path, dynamo=False)
    return path


@torch.no_grad()
@pytest.mark.parametrize("form", ["half", "mixed", "batched", "scaled", "resized labels", "dictionary"])
def test_ordinary_exports_are_imported(form, tmp_path):
    path, example = tmp_path / "net.onnx", torch.randn(1, 3, 45, 64)
    if form == "half":
        exported(path, Net().half(), example.half())
    elif form == "mixed":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        onnx.save(
            convert_float_to_float16(onnx.load(exported(path, Net(), example)), keep_io_types=True), path
        )
    elif form == "dictionary":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.jit.trace(Keyed().eval(), example, strict=False).save(path := tmp_path / "net.pt")
    else:
        exported(path, Net(form), example.repeat(5 if form == "batched" else 1, 1, 1, 1))
    ours = load_model(import_model(path, tmp_path / "bundle", size=(64, 45))).network(example)
    torch.testing.assert_close(
        ours, Net(form if form in ("batched", "scaled") else "")(example), atol=5e-3, rtol=0
    )


def test_an_instance_model_is_refused_by_name(tmp_path):
    model = onnx.load(exported(tmp_path / "net.onnx", Net(), torch.zeros(1, 3, 32, 32)))
    helper.set_model_props(model, {"task": "segment"})
    onnx.save(model, tmp_path / "net.onnx")
    with pytest.raises(BundleError, match="YOLO instance"):
        import_model(tmp_path / "net.onnx", tmp_path / "bundle")
