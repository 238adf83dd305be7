"""Aligned DBNN's step on a GPU: one upload, one recorded graph, one download and one wait.

The host cannot know what passes a frame needs until it has the flow. So the graph runs with the likely
ones, and the flow's statistics come down with the outputs. If they call for a burst or show a cut, another
graph runs from the same history. The history moves on only once a result is accepted.

The download holds the mixture, and those images that were read from the frame before, at the working size.
A Prediction computes any other image from the mixture, as it does on a CPU.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbnn_ros.backends.cuda_graph import record
from dbnn_ros.backends.torch_backend import TorchBackend
from dbnn_ros.images.resize import Size, resize_mask, size_of
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.settings import Settings
from dbnn_ros.settings.policy import Policy
from dbnn_ros.stream.aligned import Samples
from dbnn_ros.stream.context import FrameContext
from dbnn_ros.stream.flow import ALIEN, LOST, PATCH, Motion
from dbnn_ros.stream.fusion import History, as_member, fuse, with_epistemic
from dbnn_ros.stream.lucas_kanade import lucas_kanade, trust_in
from dbnn_ros.stream.mixture import Mixture, Rendered
from dbnn_ros.stream.pixel_maps import IMAGES, PixelMaps

_MOST_PASSES = 32
"""The upload starts with a byte for each pass: the index of its weight sample."""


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
        camera: Size,
        working_size: Size,
        policy: Policy,
        settings: Settings,
    ) -> None:
        self._backend, self._policy, self._settings, self._working = backend, policy, settings, working_size
        self.camera, self._device = camera, (device := backend.device)
        self._shapes, self._variance_offset = (now.rgb.shape, now.small.shape), now.variance_offset
        self._staged = self._host_buffer(_MOST_PASSES + now.rgb.size + now.small.size)
        self._input = torch.zeros(len(self._staged), dtype=torch.uint8, device=device)
        self._graphs: dict[int, Callable[[], tuple[_State, dict[str, Tensor]]] | None] = {}
        self._wanted: set[str] = set()
        self._side = torch.cuda.Stream(device)

        maps = backend.forward_on_device(backend.prepare(now.rgb), None)
        (_, *self._scored), self._classes = maps, len(next(iter(maps.values())))
        member, small = torch.cat(list(maps.values())), now.small.shape[:2]
        empty = History.empty(member, settings)
        self._state = _State(empty, member.new_zeros(1, 3, *small), member.new_zeros(1, 2, *small))

        def scene(size: Size) -> Tensor:
            body = np.zeros(size[::-1], bool) if now.body is None else resize_mask(now.body, size)
            return torch.from_numpy(~body).to(device)

        self._small_scene, self._scene = scene(size_of(now.small)), scene((member.size(2), member.size(1)))
        self.reset()

    @property
    def is_graph(self) -> bool:
        return all(self._graphs.values())

    def judge_by(self, policy: Policy) -> None:
        """The policy is a part of the graphs, so they are recorded again. The history stays."""
        if policy != self._policy:
            self._policy, self._graphs = policy, {}

    def reset(self) -> None:
        """The next frame is a first one. The recorded graphs stay."""
        self._state.picture.zero_()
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
        names = PixelMaps.statistics(NOVELTY in self._scored)
        images, self._wanted = {name: found[name] for name in IMAGES if name in found}, set()
        summary = dict(zip(names, found["summary"].tolist(), strict=True))
        rendered = Rendered(self._policy, images, summary, self._wanted)
        return replace(Mixture.of_planes(found["planes"], self._scored), rendered=rendered)

    def _host_buffer(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, pin_memory=self._device.type == "cuda")

    def _launch(self, samples: Samples) -> None:
        self._staged.numpy()[: len(samples)] = [sample or 0 for sample in samples]
        self._input.copy_(self._staged, non_blocking=True)
        tick = partial(self._tick, len(samples))
        if len(samples) not in self._graphs:
            self._graphs[len(samples)] = record(tick, self._device)
        self._next, results = (self._graphs[len(samples)] or tick)()
        self._backend.bank.forget_selection()
        names = [name for name in results if name not in IMAGES or name in self._wanted]
        names.sort(key=lambda name: -results[name].element_size())  # This keeps each part aligned.
        parts = [results[name].flatten().view(torch.uint8) for name in names]
        # A new buffer each time, since a Prediction keeps its own.
        host = self._host_buffer(sum(map(len, parts))).copy_(torch.cat(parts), non_blocking=True)
        self._found = {
            name: part.view(results[name].dtype).view(results[name].shape)
            for name, part in zip(names, host.split([len(part) for part in parts]), strict=True)
        }
        self._launched, self._arrived = samples, False

    def _wait(self) -> dict[str, Tensor]:
        if not self._arrived:
            torch.cuda.current_stream(self._device).synchronize()
            self._arrived = True
        return self._found

    @torch.no_grad()
    def _tick(self, passes: int) -> tuple[_State, dict[str, Tensor]]:
        """From the input and the state to the next state and the results. It changes neither."""
        samples, rgb, small = self._input.split([_MOST_PASSES, *(int(np.prod(s)) for s in self._shapes)])
        main = torch.cuda.current_stream(self._device)
        self._side.wait_stream(main)
        try:
            with torch.cuda.stream(self._side):  # The flow runs beside the passes.
                picture = small.view(1, *self._shapes[1]).permute(0, 3, 1, 2).float().contiguous()
                step, motion, carried = self._flow(picture)
            fresh = self._passes(rgb.view(self._shapes[0]), samples[:passes])
        finally:  # A capture can end cleanly after an error only if the streams have joined.
            main.wait_stream(self._side)
        history, planes = fuse(self._state.history, fresh, step, self._classes, self._settings)
        planes = with_epistemic(planes, self._scored, self._settings)
        maps = PixelMaps(Mixture.of_planes(planes, self._scored), self._policy, self._working)
        results = {"motion": motion, "planes": planes, "summary": maps.summary(self._scene)}
        for name, as_bytes in IMAGES.items():
            if (values := getattr(maps, name)) is not None:
                results[name] = (255 * values).round().to(torch.uint8) if as_bytes else values
        return _State(history, picture, carried), results

    def _flow(self, picture: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The flow and its trust as fusion takes them, the fields of ``Motion``, and the next guess."""
        state = self._state
        flow = lucas_kanade(picture, state.picture, state.flow)
        trust, inside = trust_in(flow, picture, state.picture, self._settings)
        lost = ((trust[0, 0] < LOST) & self._small_scene).sum() / self._small_scene.sum()
        appeared = (-F.max_pool2d(-((trust < ALIEN) & inside).float(), PATCH, 1)).amax()
        size = state.history.flows.size(2), state.history.flows.size(3)
        step = torch.cat([F.interpolate(flow, size, mode="bilinear"), F.adaptive_avg_pool2d(trust, size)], 1)
        return step[0], torch.stack([lost, appeared]), flow * (trust.mean() > 0.5)

    def _passes(self, rgb: Tensor, samples: Tensor) -> list[Tensor]:
        image, fresh = self._backend.as_input(rgb), []
        for index in range(len(samples)):
            sample = samples[index : index + 1].long() if self._settings.method_spec.bayesian else None
            fresh.append(as_member(self._backend.forward_on_device(image, sample), self._variance_offset))
        return fresh
