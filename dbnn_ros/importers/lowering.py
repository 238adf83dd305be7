"""Turns an ONNX graph into the steps and weights of ``networks/lowered.py``."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from dbnn_ros.importers.onnx_file import folded, makers_in, shapes_in
from dbnn_ros.importers.verify import verify
from dbnn_ros.model.networks.lowered import IMAGE
from dbnn_ros.model.networks.operators import OPERATORS
from dbnn_ros.util.errors import BundleError

_DOMAINS = ("", "ai.onnx")
_RESHAPING = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_MOVING = (*_RESHAPING, "Cast", "Identity", "Transpose")
"""Operators that leave the values as they are."""
_WITH_WEIGHTS = ("BatchNormalization", "Conv", "ConvTranspose")
_RESIZING = ("Resize", "Upsample")
_SETTINGS = ("axes", "constant_value", "ends", "max", "min", "pads", "repeats", "starts", "steps")
"""Inputs of ONNX's operators that must be constant, and are stored as numbers."""
CLAIMED = {*OPERATORS, *_WITH_WEIGHTS, *_RESIZING}


@dataclass(frozen=True)
class Lowering:
    """``network`` is the manifest's entry. ``cut`` is the closing operator that was left out, if any."""

    network: dict[str, Any]
    weights: dict[str, Tensor]
    cut: str | None


def lower(model: onnx.ModelProto, output: str, example: Tensor) -> Lowering:
    """``model`` must have an input of the ``example``'s shape, on which the result is checked."""
    model = folded(model, output)
    output, cut = _cut_closing(model.graph, output)
    model = folded(model, output) if cut else model
    unknown = {n.op_type for n in model.graph.node if n.op_type not in CLAIMED or n.domain not in _DOMAINS}
    if listed := ", ".join(sorted(unknown)):
        cure = "; export it before quantising" if re.search("uantize|QLinear|Integer", listed) else ""
        raise BundleError(f"the model uses operators that cannot be handled: {listed}{cure}")
    writer = _Writer(model)
    for node in model.graph.node:
        writer.add(node)
    shape = writer.shapes[model.graph.input[0].name]
    network = {"kind": "graph", "shape": shape, "output": writer.value(output), "steps": writer.steps}
    verify(model, network, writer.weights, writer.values, example)
    return Lowering(network, writer.weights, cut)


def _cut_closing(graph: onnx.GraphProto, output: str) -> tuple[str, str | None]:
    """Leave out a closing arg-max, and the softmax or sigmoid before that. Returns the new output."""
    makers, cut, name = makers_in(graph), None, output
    while node := makers.get(name):
        if node.op_type == "ArgMax":
            output, cut = node.input[0], node.op_type
        elif node.op_type in ("Softmax", "LogSoftmax", "Sigmoid"):
            cut, node.op_type = cut or node.op_type, "Identity"
            del node.attribute[:]
            break
        elif node.op_type in _RESIZING and not cut:
            # It may enlarge labels. If it enlarges scores, whatever comes before it stays.
            before = makers.get(node.input[0])
            while before and before.op_type in _MOVING:
                before = makers.get(before.input[0])
            if not before or before.op_type != "ArgMax":
                break
        elif node.op_type not in _MOVING:
            break
        name = node.input[0]
    return output, cut


class _Writer:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.steps: list[dict[str, Any]] = []
        self.weights: dict[str, Tensor] = {}
        self.shapes = shapes_in(model)
        self._constants = {c.name: numpy_helper.to_array(c) for c in model.graph.initializer}
        self._opset = next(entry.version for entry in model.opset_import if entry.domain in _DOMAINS)
        self.values, self._uses = {model.graph.input[0].name: IMAGE}, Counter[str]()

    def value(self, name: str) -> str:
        return self.values.setdefault(name, str(len(self.values)))

    def add(self, node: onnx.NodeProto) -> None:
        options = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        options |= {key: value.decode() for key, value in options.items() if isinstance(value, bytes)}
        op, inputs = node.op_type, list(node.input)
        fixed: list[Any] = [self._constants.get(name) for name in inputs[1:]]
        if op in _WITH_WEIGHTS and any(name and name not in self._constants for name in inputs[1:]):
            raise BundleError(
                f"the operator {op} of '{node.name}' has computed weights, which cannot be handled"
            )
        if op in ("Conv", "ConvTranspose"):
            self._convolution(node, options, *fixed)
        elif op == "BatchNormalization":
            state = dict(zip(("weight", "bias", "running_mean", "running_var"), fixed, strict=True))
            sizes = {"num_features": self.shapes[inputs[0]][1], "eps": options.get("epsilon", 1e-5)}
            self._step(node, "BatchNorm2d", sizes, inputs[:1], state)
        elif op in ("MatMul", "Gemm") and _is_linear(options, fixed):
            weight, bias = fixed[0] if options.get("transB") else fixed[0].T, (fixed[1:] or [None])[0]
            sizes = {"in_features": weight.shape[1], "out_features": len(weight), "bias": bias is not None}
            self._step(node, "Linear", sizes, inputs[:1], {"weight": weight, "bias": bias})
        else:
            self._operator(node, options)

    def _pads(self, node: onnx.NodeProto, options: dict[str, Any], kernel: list[int]) -> list[int]:
        """Top, left, bottom and right, however the node states them."""
        rule = options.pop("auto_pad", "NOTSET")
        given, made = self.shapes[node.input[0]], self.shapes[node.output[0]]
        if len(given) != 4:
            raise BundleError(f"the operator {node.op_type} of '{node.name}' is not two-dimensional")
        if not rule.startswith("SAME") and "output_shape" not in options:
            return list(options.get("pads", [0] * 4))
        large, small = (made, given) if node.op_type == "ConvTranspose" else (given, made)
        totals = [max(excess, 0) for excess in _overhang(large, small, kernel, options)]
        starts = [total // 2 if rule == "SAME_UPPER" else math.ceil(total / 2) for total in totals]
        return starts + [total - start for total, start in zip(totals, starts, strict=True)]

    def _convolution(
        self, node: onnx.NodeProto, options: dict[str, Any], weight: Any, bias: Any = None
    ) -> None:
        source, given, made = node.input[0], self.shapes[node.input[0]], self.shapes[node.output[0]]
        kernel = list(weight.shape[2:])
        pads = self._pads(node, options, kernel)
        layer = {
            "in_channels": given[1],
            "out_channels": made[1],
            "kernel_size": kernel,
            "stride": options.get("strides", [1, 1]),
            "padding": pads[:2],
            "dilation": options.get("dilations", [1, 1]),
            "groups": options.get("group", 1),
            "bias": bias is not None,
        }
        state = {"weight": weight, "bias": bias}
        if node.op_type == "Conv":
            if pads[:2] != pads[2:]:  # PyTorch pads both sides alike.
                source, layer["padding"] = f"{node.output[0]}:padded", [0, 0]
                self._step(node, "Pad", {"pads": pads, "axes": [2, 3]}, node.input[:1], {}, [source])
            self._step(node, "Conv2d", layer, [source], state)
            return
        overhang = _overhang(made, given, kernel, options)
        lacking = [2 * pad - excess for pad, excess in zip(pads[:2], overhang, strict=True)]
        layer["output_padding"], whole = [max(count, 0) for count in lacking], f"{node.output[0]}:whole"
        self._step(node, "ConvTranspose2d", layer, [source], state, [whole] if min(lacking) < 0 else None)
        if min(lacking) < 0:
            self._step(node, "Slice", {"starts": [0, 0], "ends": made[2:], "axes": [2, 3]}, [whole], {})

    def _operator(self, node: onnx.NodeProto, options: dict[str, Any]) -> None:
        op, inputs, made = node.op_type, list(node.input), self.shapes[node.output[0]]
        if op == "Resize" and len(inputs) > 2:
            # It samples by its scales, which are not the ratio of its sides where those were rounded.
            scales, given = self._constants.get(inputs[2]), self.shapes[inputs[0]]
            if scales is not None and len(scales) == len(given) and not np.allclose(scales * given, made):
                options["scales"] = scales.tolist()
        if op in (*_RESHAPING, *_RESIZING, "Expand"):  # Shapes are fixed, so the result's says it all.
            inputs, options["shape"] = inputs[:1], made
            if op in _RESIZING and self._opset < 11:
                op = "Resize"
                options |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        elif op == "Split":
            inputs = inputs[:1]
            options["split"] = [self.shapes[name][options.get("axis", 0)] for name in node.output]
        elif op in ("MaxPool", "AveragePool"):
            options["pads"] = self._pads(node, options, options["kernel_shape"])
            if len(node.output) > 1:
                raise BundleError("the model uses the indices of a MaxPool, which cannot be handled")
        formal = [parameter.name for parameter in onnx.defs.get_schema(node.op_type, self._opset).inputs]
        computed: list[str] = []
        state: dict[str, np.ndarray] = {}
        for name, role in zip(inputs, formal + [""] * len(inputs), strict=False):
            if role in _SETTINGS and name in self._constants:
                options[role] = self._constants[name].tolist()
            elif role in _SETTINGS and name:
                raise BundleError(f"the operator {op} of '{node.name}' computes its {role} from the picture")
            elif name in self._constants:
                state[f"input{len(computed) + len(state)}"] = self._constants[name]
            elif name:
                computed.append(name)
        kinds = {"f": "float", "b": "bool"}
        self._step(node, op, options, computed, state)["constants"] = {
            key.removeprefix("input"): [kinds.get(value.dtype.kind, "int"), list(value.shape)]
            for key, value in state.items()
        }

    def _step(
        self,
        node: onnx.NodeProto,
        op: str,
        options: dict[str, Any],
        inputs: Any,
        state: dict[str, Any],
        outputs: Any = None,
    ) -> dict[str, Any]:
        """A step is named after its node, as ``encoder_layer1_Conv``, which is what --layers matches."""
        name = re.sub(r"\W+", "_", node.name[-120:], flags=re.ASCII).strip("_")
        if not name or hasattr(torch.nn.Module, name) or name == "training":
            name = f"{name}_{op}".lstrip("_")
        self._uses[name] += 1
        name += f"-{self._uses[name]}" if self._uses[name] > 1 else ""
        for key, value in state.items():
            if value is not None:
                kind = {"f": np.float32, "b": np.bool_}.get(value.dtype.kind, np.int64)
                self.weights[f"{name}.{key}"] = torch.from_numpy(np.array(value, kind, order="C"))
        inputs, outputs = list(map(self.value, inputs)), list(map(self.value, outputs or node.output))
        self.steps.append({"name": name, "op": op, "options": options, "inputs": inputs, "outputs": outputs})
        return self.steps[-1]


def _overhang(large: list[int], small: list[int], kernel: list[int], options: dict[str, Any]) -> list[int]:
    """In height and width, how far the windows of the ``small`` map's cells reach past the ``large`` map."""
    strides, gaps = options.get("strides", (1, 1)), options.get("dilations", (1, 1))
    axes = zip(large[2:], small[2:], kernel, strides, gaps, strict=True)
    return [(few - 1) * stride + (size - 1) * gap + 1 - many for many, few, size, stride, gap in axes]


def _is_linear(options: dict[str, Any], fixed: list[Any]) -> bool:
    """Whether a matrix product has constant weights on its right, and at most a plain bias."""
    plain = not options.get("transA") and options.get("alpha", 1) == options.get("beta", 1) == 1
    return plain and [getattr(value, "ndim", None) for value in fixed] in ([2], [2, 1])
