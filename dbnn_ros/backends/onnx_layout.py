"""Lets one ONNX Runtime session serve every weight sample at full speed.

The runtime's fast convolutions need their weights in a layout of its own, which it only makes for
constants. So the graph is optimised once with a serial number in place of each varied weight. Where the
numbers end up shows the layout, and those constants then become inputs.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from dbnn_ros.backends.base import Workload
from dbnn_ros.backends.onnx_graphs import bare_graph, session, with_weights

_FIRST_NUMBER = 0x60000000
"""Serial numbers count up from these bits, which as a float32 are 4e19: far above any real weight."""


class Layout:
    """``model`` is the optimised graph, less its varied constants.

    ``places`` has those constants by name. Each is an array of indices into a zero, for padding, followed by
    the varied tensors, flattened.
    """

    def __init__(self, work: Workload) -> None:
        if work.has_dropout:
            raise ValueError("MC dropout runs on the torch backend only")
        weights, end = {name: value.numpy() for name, value in work.trained.items()}, _FIRST_NUMBER
        for name in work.varied:
            numbers = np.arange(end, end := end + weights[name].size, dtype=np.int32)
            weights[name] = numbers.view(np.float32).reshape(weights[name].shape)
        with tempfile.NamedTemporaryFile(prefix="dbnn-", suffix=".onnx") as file:
            session(with_weights(bare_graph(work), weights), save_to=file.name)
            self.model = onnx.load(file.name)
        self.places: dict[str, np.ndarray] = {}
        constants = self.model.graph.initializer
        for position in reversed(range(len(constants))):
            values = numpy_helper.to_array(constants[position])
            bits = (
                values.view(np.int32) if values.dtype == np.float32 and values.size else np.zeros(1, np.int32)
            )
            if _FIRST_NUMBER <= bits.max() < end:
                self.places[constants[position].name] = np.where(bits == 0, 0, bits - (_FIRST_NUMBER - 1))
                del constants[position]

    def split(self) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
        """The backbone, which is the nodes that no varied weight reaches, and the head."""
        reached = set(self.places)
        parts: tuple[list[onnx.NodeProto], list[onnx.NodeProto]] = [], []
        for node in self.model.graph.node:
            in_head = not reached.isdisjoint(node.input)
            parts[in_head].append(node)
            reached.update(node.output if in_head else ())
        return parts


def stage(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    given: Mapping[str, np.ndarray],
    outputs: Sequence[str],
) -> ort.InferenceSession:
    """A session of some of a model's nodes. It takes arrays of the types of those ``given``."""
    read = {name for node in nodes for name in node.input}
    graph = helper.make_graph(
        nodes,
        "stage",
        [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(v.dtype), None)
            for key, v in given.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [constant for constant in model.graph.initializer if constant.name in read],
    )
    made = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    return session(made.SerializeToString(), optimise=False)
