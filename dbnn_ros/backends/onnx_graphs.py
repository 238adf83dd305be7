"""From a PyTorch graph to ONNX Runtime's sessions."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import numpy as np
import onnx
import onnxruntime as ort
import torch

from dbnn_ros.backends.base import Workload
from dbnn_ros.model.networks.tracing import to_onnx

_CHANGE_WEIGHTS = ["ConvAddFusion", "ConvBNFusion", "ConvMulFusion"]
"""Optimisations that compute with weights. A saved graph may only move them about."""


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
    """From ``image`` to the graph's maps, with no weights in it."""
    names = work.graph.names
    free = {name: {2: f"{name}_rows", 3: f"{name}_columns"} for name in ("image", *names)}
    exported = to_onnx(
        work.graph,
        torch.zeros(1, 3, work.input.height, work.input.width),
        export_params=False,
        do_constant_folding=False,
        keep_initializers_as_inputs=True,
        output_names=names,
        dynamic_axes=free if work.any_shape else None,
    )
    graph = onnx.load_from_string(exported)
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
    # The wrapper keeps the serialised model only to retry with another provider. In int8 there is a session
    # for each sample, and those copies would nearly double the backend's memory.
    made.disable_fallback()
    made._model_bytes = None
    return made
