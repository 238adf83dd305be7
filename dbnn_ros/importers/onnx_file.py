"""Reads an ONNX model, and fixes it to one input and one output with its constants folded."""

from __future__ import annotations

import copy
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import torch
from onnx import TensorProto, helper
from torch import Tensor, nn

from dbnn_ros.importers.onnx_rewrite import in_order, to_float32, to_one_picture
from dbnn_ros.model.networks.adapter import Wiring, outputs_of
from dbnn_ros.model.networks.tracing import to_onnx
from dbnn_ros.util.errors import BundleError

_MOST_ROUNDS = 20
"""Of folding. Each settles the shapes up to the next size that is computed."""


def read_onnx(path: Path) -> onnx.ModelProto:
    """With its external data, if it has any."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # Protobuf's own, which differs between its implementations.
        raise BundleError(f"{path} is truncated or damaged, or is no ONNX file ({error})") from error
    if not model.graph.node or not model.graph.output or not model.opset_import:
        raise BundleError(f"{path} is truncated or empty: it holds no whole graph")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise BundleError(
            f"{path} keeps its weights in a file beside it, which is missing or truncated: {error}"
        ) from error
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if metadata.get("task") in ("segment", "detect", "pose", "obb"):
        raise BundleError(
            f"{path} is a YOLO instance or detection model: it gives boxes and mask prototypes, and "
            "no class for each pixel. Use a semantic segmentation model, or 'dbnn learn'"
        )
    constants = {constant.name for constant in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    if len(inputs) != 1:
        raise BundleError(
            f"{path} has the inputs {', '.join(v.name for v in inputs)}; it must take one picture alone"
        )
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # Before that, constants had to be listed as inputs.
    return model


def _session(model: onnx.ModelProto, fold_to: str = "") -> ort.InferenceSession:
    options, levels = ort.SessionOptions(), ort.GraphOptimizationLevel
    options.log_severity_level, options.optimized_model_filepath = 4, fold_to
    options.graph_optimization_level = levels.ORT_ENABLE_BASIC if fold_to else levels.ORT_DISABLE_ALL
    try:
        return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common base.
        raise BundleError(f"ONNX Runtime cannot run the model: {str(error)[:400]}") from error


class OnnxModule(nn.Module):
    """The original, run by ONNX Runtime. It returns every output by name.

    ``shape`` and ``takes_bytes`` are what the graph says of its input. A side of 0 is free.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        self.proto, self._session = model, _session(model)
        self.is_half = any(constant.data_type == TensorProto.FLOAT16 for constant in model.graph.initializer)
        declared = model.graph.input[0].type.tensor_type
        self.shape = tuple(max(side.dim_value, 0) for side in declared.shape.dim) or (0, 0, 0, 0)
        self.takes_bytes = declared.elem_type == TensorProto.UINT8

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        given, found = self.proto.graph.input[0], {}
        kind = helper.tensor_dtype_to_np_dtype(given.type.tensor_type.elem_type)
        pixels = (image.round() if self.takes_bytes else image).numpy().astype(kind, order="C")
        repeated = pixels.ndim == 4 and len(pixels) == 1 and self.shape[0] > 1
        if repeated:  # A fixed batch is filled with the one picture.
            pixels = pixels.repeat(self.shape[0], 0)
        arrays = self._session.run(None, {given.name: pixels})
        for output, array in zip(self.proto.graph.output, arrays, strict=True):
            value = torch.from_numpy(array.astype(np.float32) if array.dtype.kind == "f" else array)
            found[output.name] = value[:1] if repeated else value
        return found


class _OneOutput(nn.Module):
    def __init__(self, model: nn.Module, output: str | None) -> None:
        super().__init__()
        self.model, self._pick = model, Wiring(output=output).pick

    def train(self, mode: bool = True) -> _OneOutput:
        """The model is in eval mode already, and an exported one refuses to be told so."""
        return self

    def forward(self, image: Tensor) -> Tensor:
        return self._pick(self.model(image))


def _exported(module: nn.Module, example: Tensor, output: str | None) -> tuple[onnx.ModelProto, str]:
    position = 0
    if not isinstance(module, torch.jit.ScriptModule):  # A script cannot be exported from inside a wrapper.
        module = _OneOutput(module, output)
    elif isinstance(returned := module(example), dict):  # Nor does the exporter take a dictionary from one.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = torch.jit.freeze(torch.jit.trace(_OneOutput(module, output), example).eval())
    elif output is not None:
        position = list(outputs_of(returned)).index(output)
    try:
        model = onnx.load_from_string(to_onnx(module, example))
    except Exception as error:  # The exporter has many.
        cause = str(error).strip().partition("\n")[0][:300]
        raise BundleError(
            f"the model cannot be stored as a graph: {cause}. A model in Python can be kept as code, "
            "by naming it as module:factory"
        ) from error
    return model, model.graph.output[position].name


def as_onnx(module: nn.Module, example: Tensor, output: str | None) -> tuple[onnx.ModelProto, str]:
    """A graph whose input has the example's shape, and the name that ``output`` has in it."""
    if isinstance(module, OnnxModule):
        model = copy.deepcopy(module.proto)
        in_order(model)
        to_float32(model)
        if module.shape[0] > 1:
            to_one_picture(model, module.shape[0])
    else:
        model, output = _exported(module, example, output)
    given = model.graph.input[0]
    kind = given.type.tensor_type.elem_type
    given.CopyFrom(helper.make_tensor_value_info(given.name, kind, list(example.shape)))
    del model.graph.value_info[:]
    return model, output or model.graph.output[0].name


def with_outputs(model: onnx.ModelProto, names: Iterable[str]) -> onnx.ModelProto:
    """A copy that gives these values in place of its own outputs."""
    model = copy.deepcopy(model)
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return model


def makers_in(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def folded(model: onnx.ModelProto, output: str) -> onnx.ModelProto:
    """Only what ``output`` needs, with batch norms merged and all arithmetic on shapes done."""
    model, needed, kept = with_outputs(model, [output]), {output}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) or node.op_type == "Constant":
            needed.update(node.input, *(inner.input for part in node.attribute for inner in part.g.node))
            kept.append(node)
    del model.graph.node[:]
    model.graph.node.extend(reversed(kept))
    with tempfile.NamedTemporaryFile(prefix="dbnn-", suffix=".onnx") as file:
        for _ in range(_MOST_ROUNDS):
            before = len(model.graph.node)
            _session(model, fold_to=file.name)
            model = onnx.load(file.name)
            if len(model.graph.node) == before or all(node.op_type != "Shape" for node in model.graph.node):
                break
    return model


def shapes_in(model: onnx.ModelProto) -> dict[str, list[int]]:
    """Of every value, from one run. Inference alone gives up after a computed size."""
    probes = {name: f"{name}:shape" for name in makers_in(model.graph)}
    probed = with_outputs(model, probes.values())
    probed.graph.node.extend(helper.make_node("Shape", [name], [probe]) for name, probe in probes.items())
    given = model.graph.input[0]
    shape = [side.dim_value for side in given.type.tensor_type.shape.dim]
    found = OnnxModule(probed)(torch.zeros(shape))
    return {given.name: shape} | {name: found[probe].tolist() for name, probe in probes.items()}
