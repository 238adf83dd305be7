"""Runs the network in ONNX Runtime on a CPU, in fp32 or int8."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.backends.bank import Bank
from dbnn_ros.backends.base import Workload
from dbnn_ros.backends.onnx_graphs import bare_graph, session, with_weights
from dbnn_ros.backends.onnx_layout import Layout, stage
from dbnn_ros.backends.quantise import Int8Graph, with_int8_products
from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.posterior.sources import WeightSample
from dbnn_ros.settings.specs import BACKENDS

_CPU = torch.device("cpu")


class OnnxBackend:
    """The backbone, which all samples share, runs once a frame. The head takes its weights from a bank."""

    device = _CPU

    def __init__(self, name: str, work: Workload) -> None:
        self.name, self._input, self._names = name, work.input, work.graph.names
        layout = Layout(work)
        places = layout.places
        index = torch.from_numpy(np.concatenate([np.empty(0, np.int32), *map(np.ravel, places.values())]))
        self._bank = Bank(
            work.trained, work.samples, partial(_gathered, work.varied, index), _CPU, torch.float32
        )
        views = zip(places.items(), self._bank.live.split([p.size for p in places.values()]), strict=True)
        self._weights = {key: view.numpy().reshape(place.shape) for (key, place), view in views}
        backbone, head = layout.split()
        if BACKENDS[name].precision == "int8":
            backbone = with_int8_products(layout.model, backbone)
        read_later = {key for node in head for key in node.input} | set(self._names)
        self._features = [key for node in backbone for key in node.output if key in read_later]
        probe = work.input.probe_frame()
        image = {"image": work.input.planes(probe)}
        self._backbone = stage(layout.model, backbone, image, self._features) if self._features else None
        self._head = (
            stage(layout.model, head, self.prepare(probe) | self._weights, self._names) if head else None
        )

    def prepare(self, rgb: np.ndarray) -> dict[str, np.ndarray]:
        known = {"image": self._input.planes(rgb)}
        if self._backbone:
            known |= zip(self._features, self._backbone.run(self._features, known), strict=True)
        return known

    def forward(self, prepared: dict[str, np.ndarray], sample: int | None) -> Maps:
        if self._head is None:
            return _as_maps(self._names, [prepared[name] for name in self._names])
        self._bank.select(sample)
        return _as_maps(self._names, self._head.run(self._names, prepared | self._weights))


class SessionsBackend:
    """A session for each sample, since integer kernels are only fast with constant weights.

    In fp32 it is the fallback for a graph whose weights the runtime will not take as inputs.
    """

    device = _CPU

    def __init__(self, name: str, work: Workload) -> None:
        if work.has_dropout:
            raise ValueError("MC dropout runs on the torch backend only")
        self.name, self._input, self._names = name, work.input, work.graph.names
        graph = bare_graph(work)
        int8 = Int8Graph(graph, work.ranges or {}) if BACKENDS[name].precision == "int8" else None
        self._sessions = {}
        for index, sample in [(None, WeightSample()), *enumerate(work.samples)]:
            weights = {key: value.numpy() for key, value in {**work.trained, **sample.tensors}.items()}
            self._sessions[index] = session(with_weights(graph, int8.weights(weights) if int8 else weights))

    def prepare(self, rgb: np.ndarray) -> np.ndarray:
        return self._input.planes(rgb)

    def forward(self, prepared: np.ndarray, sample: int | None) -> Maps:
        return _as_maps(self._names, self._sessions[sample].run(self._names, {"image": prepared}))


def _gathered(names: Sequence[str], index: Tensor, tensors: Mapping[str, Tensor]) -> Tensor:
    return torch.cat([torch.zeros(1), *(tensors[name].flatten() for name in names)]).index_select(0, index)


def _as_maps(names: Sequence[str], found: Sequence[np.ndarray]) -> Maps:
    return {name: torch.from_numpy(values[0].copy()) for name, values in zip(names, found, strict=True)}
