"""From a PyTorch graph to ONNX Runtime's sessions."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from functools import cache
from inspect import signature
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch

from dbnn_ros.backends.base import Workload
from dbnn_ros.networks.graph import Graph

# Newer torch defaults to an exporter that needs more packages; older torch has only this one.
_TRACING: dict[str, Any] = {"dynamo": False} if "dynamo" in signature(torch.onnx.export).parameters else {}
_CHANGE_WEIGHTS = ["ConvAddFusion", "ConvBNFusion", "ConvMulFusion"]
"""Optimisations that compute with weights. A saved graph may only move them about."""


def _silence_exporter(*_: object) -> None:
    """The exporter turns on a log that prints the whole graph on failure; a hook can turn it off again."""
    if switch := getattr(torch._C, "_jit_set_onnx_log_enabled", None):
        switch(False)


def export(network: Graph, size: tuple[int, int], constants: bool = True, any_shape: bool = False) -> bytes:
    """An ONNX model from ``image`` to the graph's maps. Weights that are left out become inputs."""
    stream = io.BytesIO()
    with warnings.catch_warnings(), network.register_forward_pre_hook(_silence_exporter):
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, size[1], size[0]),),
            stream,  # type: ignore[arg-type]
            export_params=constants,
            do_constant_folding=constants,
            keep_initializers_as_inputs=not constants,
            input_names=["image"],
            output_names=network.names,
            dynamic_axes={
                name: {2: f"{name}_rows", 3: f"{name}_columns"} for name in ("image", *network.names)
            }
            if any_shape
            else None,
            opset_version=17,
            **_TRACING,
        )
    return stream.getvalue()


@cache
def _share_arena() -> None:
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg({"arena_extend_strategy": 1}))


def with_weights(graph: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> bytes:
    """Protocol buffers merge when they are joined, which is faster than serialising one large one."""
    used = {name for node in graph.graph.node for name in node.input}
    parts = [graph.SerializeToString()]
    for name in filter(used.__contains__, weights):
        part = onnx.ModelProto()
        part.graph.initializer.append(onnx.numpy_helper.from_array(weights[name], name))
        parts.append(part.SerializeToString())
    return b"".join(parts)


def bare_graph(work: Workload) -> onnx.ModelProto:
    """With no weights in it, and the image as its only input."""
    graph = onnx.load_from_string(
        export(work.graph, work.input.size, constants=False, any_shape=work.any_shape)
    )
    del graph.graph.input[1:]
    return graph


def session(model: bytes, optimise: bool = True, save_to: str = "") -> ort.InferenceSession:
    """All sessions share one memory arena, and their threads sleep between runs."""
    _share_arena()
    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.optimized_model_filepath = save_to
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    left_out = _CHANGE_WEIGHTS if save_to else []
    made = ort.InferenceSession(model, options, ["CPUExecutionProvider"], disabled_optimizers=left_out)
    # The Python wrapper keeps the serialised model only to retry with another provider.
    made.disable_fallback()
    made._model_bytes = None
    return made
