"""Rewrites an ONNX graph so that its convolutions, or its matrix products, run in int8.

ONNX Runtime's own quantiser wants frames and takes seconds for each set of weights. Here the
activation ranges come from the bundle, the graph is rewritten once, and each sample only has its
weights rounded. The runtime fuses the quantise and dequantise nodes into integer kernels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx.helper import make_node
from torch import Tensor

from dbnn_ros.util.processor import sums_bytes_safely


class Int8Graph:
    """Changes ``model`` in place: uint8 activations, and int8 weights scaled by output channel."""

    def __init__(self, model: onnx.ModelProto, ranges: Mapping[str, Tensor]) -> None:
        graph = model.graph
        convs = [
            n for n in graph.node if n.op_type == "Conv" and n.input[1].removesuffix(".weight") in ranges
        ]
        uses = [conv.input[1] for conv in convs]
        convs = [conv for conv in convs if uses.count(conv.input[1]) == 1]
        self._constants: dict[str, np.ndarray] = {}
        self._convs = [tuple(conv.input) for conv in convs]
        for conv in convs:
            inputs, outputs = ranges[conv.input[1].removesuffix(".weight")].tolist()
            self._set_range(conv.input[0], *inputs)
            readers = [node for node in graph.node if conv.output[0] in node.input]
            if [node.op_type for node in readers] == ["Relu"]:
                self._set_range(readers[0].output[0], 0, outputs[1])
            elif readers:
                self._set_range(conv.output[0], *outputs)
        for node in graph.node:  # Max pooling stays in integers only if both sides share a scale.
            if node.op_type == "MaxPool" and f"{node.input[0]}:scale" in self._constants:
                for part in ("scale", "zero"):
                    self._constants[f"{node.output[0]}:{part}"] = self._constants[f"{node.input[0]}:{part}"]

        nodes = [_dequantise(name, name, axis=0) for conv in self._convs for name in conv[1:]]
        done: set[str] = set()
        for node in graph.node:
            for position, name in enumerate(node.input):
                if f"{name}:scale" not in self._constants or node.op_type == "Shape":
                    continue
                if name not in done:
                    done.add(name)
                    parts = [name, f"{name}:scale", f"{name}:zero"]
                    nodes += [make_node("QuantizeLinear", parts, [f"{name}:int"])]
                    nodes += [_dequantise(name, f"{name}:rounded")]
                node.input[position] = f"{name}:rounded"
            nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        del graph.node[:]
        graph.node.extend(nodes)

    def _set_range(self, name: str, low: float, high: float) -> None:
        low, high = min(low, 0.0), max(high, 1e-6)
        scale = (high - low) / 255
        self._constants[f"{name}:scale"] = np.array(scale, np.float32)
        self._constants[f"{name}:zero"] = np.array(round(-low / scale), np.uint8)

    def weights(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The constants that the rewritten graph needs for one set of float weights."""
        result = {**weights, **self._constants}
        limit = np.float32(127 if sums_bytes_safely() else 63)
        for source, kernel, *bias in self._convs:
            values = result.pop(kernel)
            scale = np.maximum(np.abs(values).max(axis=(1, 2, 3)), 1e-8) / limit
            input_scale = self._constants[f"{source}:scale"]
            for name in bias:  # A dead channel's tiny scale must not push its bias past int32.
                scale = np.maximum(scale, np.abs(result[name]) / input_scale / np.float32(2**29))
                result |= _rounded(name, result.pop(name), scale * input_scale, np.int32)
            result |= _rounded(kernel, values, scale, np.int8)
        return result


def with_int8_products(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """These nodes, with each product by a constant matrix in int8. Its input is scaled anew on every run.

    The rounded matrices are added to ``model``.
    """
    constants, made = {constant.name: constant for constant in model.graph.initializer}, []
    limit = np.float32(127 if sums_bytes_safely() else 63)
    for node in nodes:
        flags = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        is_plain = (
            node.op_type in ("MatMul", "Gemm")
            and not flags.get("transA")
            and flags.get("alpha", 1) == flags.get("beta", 1) == 1
        )
        if not is_plain or node.input[1] not in constants or len(constants[node.input[1]].dims) != 2:
            made.append(node)
            continue
        name, values = node.input[1], onnx.numpy_helper.to_array(constants[node.input[1]])
        values = values if flags.get("transB") else values.T
        parts = _rounded(name, values, np.maximum(np.abs(values).max(axis=1), 1e-8) / limit, np.int8)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(part.T.copy(), key) for key, part in parts.items()
        )
        inputs = [node.input[0], *parts, *node.input[2:]]
        made.append(make_node("DynamicQuantizeMatMul", inputs, node.output, domain="com.microsoft"))
    return made


def _rounded(name: str, values: np.ndarray, scale: np.ndarray, dtype: type) -> dict[str, np.ndarray]:
    steps = np.rint(values / scale.reshape(-1, *[1] * (values.ndim - 1)))
    return {
        f"{name}:int": steps.astype(dtype),
        f"{name}:scale": scale,
        f"{name}:zero": np.zeros(len(scale), dtype),
    }


def _dequantise(name: str, output: str, **attributes: int) -> onnx.NodeProto:
    inputs = [f"{name}:int", f"{name}:scale", f"{name}:zero"]
    return make_node("DequantizeLinear", inputs, [output], **attributes)  # type: ignore[arg-type]
