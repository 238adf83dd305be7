"""Aligned DBNN's step on a GPU: one upload, one recorded graph, one download and one wait.

The host cannot know what passes a frame needs until it has the flow. So the graph runs with the likely
ones, and the flow's statistics come down with the outputs. If they call for a burst or show a cut, another
graph runs from the same history. The history moves on only once a result is accepted.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.backends.cuda_graph import Recorded
from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.images.mounting import Framing
from dbnn_ros.images.resize import Size, resize_labels, resize_mask, size_of
from dbnn_ros.settings import Settings
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.aligned import Samples
from dbnn_ros.stream.context import FrameContext
from dbnn_ros.stream.flow import ALIEN, LOST, PATCH, Motion
from dbnn_ros.stream.fusion import History, fuse
from dbnn_ros.stream.lucas_kanade import lucas_kanade, trust_in
from dbnn_ros.stream.mixture import Mixture, Rendered
from dbnn_ros.stream.pixel_maps import IMAGES, PixelMaps, where_blind

_MOST_PASSES = 32
"""The upload starts with a byte for each pass: the index of its weight sample."""
_CARRIED = 0.7
"""The share of a frame's flow from which the next frame's starts."""


class _State(NamedTuple):
    history: History
    picture: Tensor
    flow: Tensor

    def tensors(self) -> list[Tensor]:
        return [*self.history.tensors(), self.picture, self.flow]


class DeviceStep:
    """A ``Step`` for frames like ``now``, under one policy. It also renders the image outputs."""

    def __init__(
        self,
        backend: TorchBackend,
        now: FrameContext,
        framing: Framing,
        working_size: Size,
        policy: Policy,
        settings: Settings,
    ) -> None:
        self._backend, self._policy, self._settings, self._working = backend, policy, settings, working_size
        self._device = device = backend.device
        self._shapes = now.rgb.shape, now.small.shape
        self._staged = self._host_buffer(_MOST_PASSES + now.rgb.size + now.small.size)
        self._input = torch.zeros(len(self._staged), dtype=torch.uint8, device=device)
        self._graphs: dict[int, Recorded[tuple[_State, Tensor]]] = {}
        self._layout: dict[str, tuple[torch.dtype, torch.Size]] = {}
        self._side = torch.cuda.Stream(device) if device.type == "cuda" else None

        maps = backend.forward_on_device(backend.prepare(now.rgb), None)
        (_, *self._scored), self._classes = maps, len(next(iter(maps.values())))
        member, small = torch.cat(list(maps.values())), now.small.shape[:2]
        empty = History.empty(member, settings)
        self._state = _State(empty, member.new_zeros(1, 3, *small), member.new_zeros(1, 2, *small))

        def scene(size: Size) -> Tensor:
            body = np.zeros(size[::-1], bool) if now.body is None else resize_mask(now.body, size)
            return torch.from_numpy(~body).to(device)

        self._small_scene, self._scene = scene(size_of(now.small)), scene((member.size(2), member.size(1)))
        self._sources = torch.from_numpy(_sources(framing, working_size)).to(device)
        self.reset()

    @property
    def is_graph(self) -> bool:
        return all(graph.is_graph for graph in self._graphs.values())

    def judge_by(self, policy: Policy) -> None:
        """The policy is a part of the graphs, so they are recorded again. The history stays."""
        if policy != self._policy:
            self._policy, self._graphs = policy, {}

    def reset(self) -> None:
        """The next frame is a first one."""
        self._is_first = True
        self.forget()

    def forget(self) -> None:
        for tensor in (*self._state.history.tensors(), self._state.flow):
            tensor.zero_()
        self._launched: Samples | None = None

    def start(self, now: FrameContext, likely: Samples) -> None:
        staged = self._staged.numpy()
        staged[_MOST_PASSES : _MOST_PASSES + now.rgb.size] = now.rgb.ravel()
        staged[_MOST_PASSES + now.rgb.size :] = now.small.ravel()
        self._launch(likely)

    def motion(self, now: FrameContext) -> Motion | None:
        lost, appeared = self._wait()["motion"].tolist()
        return None if self._is_first else Motion(lost, bool(appeared))

    def finish(self, now: FrameContext, samples: Samples) -> Mixture:
        if self._launched != samples:
            self._launch(samples)
        found = self._wait()
        for kept, new in zip(self._state.tensors(), self._next.tensors(), strict=True):
            kept.copy_(new)  # Oldest first, so a member moves down before its slot is overwritten.
        self._is_first, now.passes = False, len(samples)
        names = PixelMaps.statistics(bool(self._scored))
        images = {name: found[name].numpy() for name in IMAGES if name in found}
        rendered = Rendered(self._policy, images, dict(zip(names, found["summary"].tolist(), strict=True)))
        return replace(Mixture.of_planes(found["planes"], self._scored), rendered=rendered)

    def _host_buffer(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, pin_memory=self._device.type == "cuda")

    def _launch(self, samples: Samples) -> None:
        self._staged.numpy()[: len(samples)] = [sample or 0 for sample in samples]
        self._input.copy_(self._staged, non_blocking=True)
        if len(samples) not in self._graphs:
            self._graphs[len(samples)] = Recorded(partial(self._tick, len(samples)), self._device)
        self._next, packed = self._graphs[len(samples)]()
        self._backend.bank.forget_selection()
        # A new buffer each time, since a Prediction keeps its own.
        self._result = self._host_buffer(len(packed)).copy_(packed, non_blocking=True)
        self._launched, self._found = samples, None

    def _wait(self) -> dict[str, Tensor]:
        if self._found is None:
            wait_for(self._device)
            sizes = [
                shape.numel() * torch.empty(0, dtype=kind).element_size()
                for kind, shape in self._layout.values()
            ]
            parts = zip(self._layout.items(), self._result.split(sizes), strict=True)
            self._found = {name: part.view(kind).view(shape) for (name, (kind, shape)), part in parts}
        return self._found

    _found: dict[str, Tensor] | None

    @torch.no_grad()
    def _tick(self, passes: int) -> tuple[_State, Tensor]:
        """From the input and the state to the next state and the packed results. It changes neither."""
        state, settings = self._state, self._settings
        samples, rgb, small = self._input.split([_MOST_PASSES, *(int(np.prod(s)) for s in self._shapes)])
        if self._side:  # The flow runs beside the pass.
            self._side.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._side):
            picture = small.view(1, *self._shapes[1]).permute(0, 3, 1, 2).float().contiguous()
            flow = lucas_kanade(picture, state.picture, state.flow)
            trust, inside = trust_in(flow, picture, state.picture, settings)
            lost = ((trust[0, 0] < LOST) & self._small_scene).sum() / self._small_scene.sum()
            appeared = (-F.max_pool2d(-((trust < ALIEN) & inside).float(), PATCH, 1)).amax()
            size = state.history.flows.shape[2:]
            step = torch.cat(
                [
                    F.interpolate(flow, size, mode="bilinear"),
                    F.adaptive_avg_pool2d(trust, (size[0], size[1])),
                ],
                1,
            )
            carried = flow * (_CARRIED * (trust.mean() > 0.5))
        image, fresh = self._backend.as_input(rgb.view(self._shapes[0])), []
        for index in range(passes):
            sample = samples[index : index + 1].long() if settings.method_spec.bayesian else None
            fresh.append(torch.cat(list(self._backend.forward_on_device(image, sample).values())))
        if self._side:
            torch.cuda.current_stream(self._device).wait_stream(self._side)
        history, planes = fuse(state.history, fresh, step[0], self._classes, settings)

        maps = PixelMaps(Mixture.of_planes(planes, self._scored), self._policy, self._working)
        results = {"motion": torch.stack([lost, appeared]), "planes": planes}
        results |= {"summary": maps.summary(self._scene), **self._render(maps)}
        results = dict(sorted(results.items(), key=lambda item: -item[1].element_size()))  # For alignment.
        self._layout = {name: (values.dtype, values.shape) for name, values in results.items()}
        packed = torch.cat([values.flatten().view(torch.uint8) for values in results.values()])
        return _State(history, picture, carried), packed

    def _render(self, maps: PixelMaps) -> Mapping[str, Tensor]:
        """Each image output as it is published, in the camera's own pixels."""
        images = {}
        for name, as_bytes in IMAGES.items():
            if (values := getattr(maps, name)) is not None:
                values = F.pad(values.flatten(), (1, 0), value=where_blind(name, self._classes))
                values = (255 * values).round().to(torch.uint8) if as_bytes else values
                images[name] = values.index_select(0, self._sources.flatten()).view(self._sources.shape)
        return images


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def _sources(framing: Framing, working_size: Size) -> np.ndarray:
    """For each camera pixel, the number of the working pixel that it shows, from 1; 0 where it is outside."""
    numbers = np.arange(1, working_size[0] * working_size[1] + 1, dtype=np.int32).reshape(working_size[::-1])
    sources = framing.place(resize_labels(numbers, framing.view_size()), framing.camera)
    outside = framing.outside(framing.camera)
    return sources if outside is None else sources * ~outside
