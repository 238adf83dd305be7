"""Runs the network in ONNX Runtime on a CPU, in fp32 or int8."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dbnn_ros.model.backends.bank import Bank
from dbnn_ros.model.backends.base import Prepared, Workload
from dbnn_ros.model.backends.onnx_graphs import bare_graph, session, with_weights
from dbnn_ros.model.backends.onnx_layout import Layout, stage
from dbnn_ros.model.backends.quantise import Int8Graph
from dbnn_ros.model.networks.graph import Maps
from dbnn_ros.posterior.sources import WeightSample
from dbnn_ros.util.specs import BACKENDS

_CPU = torch.device("cpu")


class OnnxBackend:
    """One session for the trunk and one for the rest. Both take the varied weights as inputs, from banks."""

    device = _CPU

    def __init__(self, name: str, work: Workload) -> None:
        self.name, self._input, self._names, self._trunk_of = (
            name,
            work.input,
            work.graph.names,
            work.trunk_rule,
        )
        layout = Layout(work)
        self._banks: list[Bank] = []
        self._weights: list[dict[str, np.ndarray]] = []
        for names, places in zip(work.varied, layout.places, strict=True):
            index = torch.from_numpy(
                np.concatenate([np.empty(0, np.int32), *(p.ravel() for p in places.values())])
            )
            bank = Bank(work.trained, work.samples, partial(_gathered, names, index), _CPU, torch.float32)
            views = bank.live.split([place.size for place in places.values()])
            self._banks.append(bank)
            self._weights.append(
                {key: v.numpy().reshape(p.shape) for (key, p), v in zip(places.items(), views, strict=True)}
            )
        early, late = layout.split()
        read_later = {key for node in late for key in node.input} | set(self._names)
        self._between = [key for node in early for key in node.output if key in read_later]
        image = {"image": work.input.planes(work.input.probe_frame())}
        self._trunk = stage(layout.model, early, image | self._weights[0], self._between)
        given = self._run_trunk(image["image"]) | self._weights[1]
        self._rest = stage(layout.model, late, given, self._names) if late else None

    def _run_trunk(self, image: np.ndarray) -> dict[str, np.ndarray]:
        given = {"image": image} | self._weights[0]
        return given | dict(zip(self._between, self._trunk.run(self._between, given), strict=True))

    def prepare(self, rgb: np.ndarray) -> Prepared:
        return Prepared(self._input.planes(rgb))

    def forward(self, prepared: Prepared, sample: int | None, trunk: int | None = None) -> Maps:
        early = self._trunk_of(sample, trunk)
        known = prepared.trunk(early)
        if not known:
            self._banks[0].select(early)
            known |= self._run_trunk(prepared.image)
        if self._rest is None:
            return _as_maps(self._names, [known[name] for name in self._names])
        self._banks[1].select(sample)
        return _as_maps(self._names, self._rest.run(self._names, known | self._weights[1]))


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

    def forward(self, prepared: np.ndarray, sample: int | None, trunk: int | None = None) -> Maps:
        return _as_maps(self._names, self._sessions[sample].run(self._names, {"image": prepared}))


def _gathered(names: Sequence[str], index: Tensor, tensors: Mapping[str, Tensor]) -> Tensor:
    return torch.cat([torch.zeros(1), *(tensors[name].flatten() for name in names)]).index_select(0, index)


def _as_maps(names: Sequence[str], found: Sequence[np.ndarray]) -> Maps:
    return {name: torch.from_numpy(values[0].copy()) for name, values in zip(names, found, strict=True)}
