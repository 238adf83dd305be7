"""Brings an ONNX graph to the form that is stored: 32-bit floats, and one picture at a time."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from graphlib import TopologicalSorter

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

_SHAPE_INPUTS = {"Reshape": 1, "Expand": 1, "Resize": 3}


def _constants(graph: onnx.GraphProto) -> Iterator[tuple[str, TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        yield from ((node.output[0], part.t) for part in node.attribute if part.HasField("t"))


def in_order(model: onnx.ModelProto) -> None:
    """Converters add nodes at the end, which ONNX Runtime accepts though the standard does not."""
    nodes = list(map(copy.deepcopy, model.graph.node))
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {i: [makers[name] for name in node.input if name in makers] for i, node in enumerate(nodes)}
    if any(earlier > index for index, makers_of in needs.items() for earlier in makers_of):
        del model.graph.node[:]
        model.graph.node.extend(nodes[index] for index in TopologicalSorter(needs).static_order())


def to_float32(model: onnx.ModelProto) -> None:
    graph = model.graph
    for _, tensor in _constants(graph):
        if tensor.data_type == TensorProto.FLOAT16:
            widened = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(widened, tensor.name))
    for part in (part for node in graph.node if node.op_type == "Cast" for part in node.attribute):
        if part.name == "to" and part.i == TensorProto.FLOAT16:
            part.i = TensorProto.FLOAT
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT


def to_one_picture(model: onnx.ModelProto, batch: int) -> None:
    """An exporter writes a fixed batch into the shapes that it stores, as their first number."""
    constants = dict(_constants(model.graph))
    makers = {node.output[0]: node for node in model.graph.node}
    names = {
        node.input[place]
        for node in model.graph.node
        if (place := _SHAPE_INPUTS.get(node.op_type)) and place < len(node.input)
    }
    names |= {makers[name].input[0] for name in names if name in makers and makers[name].op_type == "Concat"}
    for tensor in (constants[name] for name in names if name in constants):
        shape = numpy_helper.to_array(tensor).copy()
        if shape.size and shape.flat[0] == batch:
            shape.flat[0] = 1
            tensor.CopyFrom(numpy_helper.from_array(shape, tensor.name))
