"""Runs the network in ONNX Runtime on a CPU, in fp32 or int8.

ONNX Runtime is only fast with constant weights, which it repacks, so each sample has its own
session. All of them share one memory arena, and their threads sleep between runs.
"""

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
from dbnn_ros.backends.quantise import Int8Graph
from dbnn_ros.networks.graph import Graph, Maps
from dbnn_ros.posterior.sources import WeightSample
from dbnn_ros.traits import BACKENDS

# Newer torch defaults to an exporter that needs more packages; older torch has only this one.
_TRACING: dict[str, Any] = {"dynamo": False} if "dynamo" in signature(torch.onnx.export).parameters else {}


def _silence_exporter(*_: object) -> None:
    """The exporter turns on a log that prints the whole graph on failure; a hook can turn it off again."""
    if switch := getattr(torch._C, "_jit_set_onnx_log_enabled", None):
        switch(False)


def export(
    network: Graph, size: tuple[int, int], with_weights: bool = True, any_shape: bool = False
) -> bytes:
    """An ONNX model from ``image`` to the graph's maps. Weights that are left out become inputs."""
    stream = io.BytesIO()
    with warnings.catch_warnings(), network.register_forward_pre_hook(_silence_exporter):
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, size[1], size[0]),),
            stream,  # type: ignore[arg-type]
            export_params=with_weights,
            do_constant_folding=with_weights,
            keep_initializers_as_inputs=not with_weights,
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


def _with_weights(graph: onnx.ModelProto, weights: Mapping[str, np.ndarray]) -> bytes:
    """Protocol buffers merge when they are joined, which is faster than serialising one large one."""
    used = {name for node in graph.graph.node for name in node.input}
    parts = [graph.SerializeToString()]
    for name in filter(used.__contains__, weights):
        part = onnx.ModelProto()
        part.graph.initializer.append(onnx.numpy_helper.from_array(weights[name], name))
        parts.append(part.SerializeToString())
    return b"".join(parts)


def _session(model: bytes) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    # The Python wrapper keeps the serialised model only to retry with another provider.
    session.disable_fallback()
    session._model_bytes = None
    return session


class OnnxBackend:
    device = torch.device("cpu")

    def __init__(self, name: str, work: Workload) -> None:
        if work.has_dropout:
            raise ValueError("MC dropout runs on the torch backend only")
        self.name, self._input, self._names = name, work.input, work.graph.names
        trained = work.graph.state_dict()
        graph = onnx.load_from_string(
            export(work.graph, work.input.size, with_weights=False, any_shape=work.any_shape)
        )
        del graph.graph.input[1:]
        int8 = Int8Graph(graph, work.ranges or {}) if BACKENDS[name].precision == "int8" else None
        _share_arena()
        self._sessions = {}
        for index, sample in [(None, WeightSample()), *enumerate(work.samples)]:
            weights = {key: value.numpy() for key, value in {**trained, **sample.tensors}.items()}
            self._sessions[index] = _session(_with_weights(graph, int8.weights(weights) if int8 else weights))

    def prepare(self, rgb: np.ndarray) -> np.ndarray:
        return self._input.planes(rgb)

    def forward(self, prepared: np.ndarray, sample: int | None) -> Maps:
        found = self._sessions[sample].run(self._names, {"image": prepared})
        return {name: torch.tensor(values[0]) for name, values in zip(self._names, found, strict=True)}
