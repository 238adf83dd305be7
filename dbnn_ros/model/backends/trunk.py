"""Lets a PyTorch network skip its early modules, and give what they gave before on the same frame."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dbnn_ros.model.networks.graph import Graph


class Trunk:
    """It changes ``graph`` in place. Before a pass, set ``memory``: an empty one is filled, and a filled
    one is replayed.
    """

    def __init__(self, graph: Graph, late: Collection[str], image: Tensor) -> None:
        self.memory: dict[str, Any] | None = None
        early = _early_modules(graph, late, image)

        def inside(outer: str, names: Collection[str]) -> list[str]:
            return [name for name in names if name.startswith(f"{outer}.")]

        # A scorer reads some modules through hooks, so those must seem to run even inside a skipped one.
        usable = [name for name in early if set(inside(name, graph.taps)) <= early]
        outermost = set(usable).difference(*(inside(name, usable) for name in usable))
        for name in outermost | (graph.taps & early):
            module, taps = graph.get_submodule(name), map(graph.get_submodule, inside(name, graph.taps))
            module.forward = partial(self._run, name, module.forward, list(taps))  # type: ignore[method-assign]

    def _run(
        self, name: str, forward: Callable[..., Any], taps: list[nn.Module], *given: Any, **named: Any
    ) -> Any:
        if self.memory is None:
            return forward(*given, **named)
        if name in self.memory:
            for tap in taps:
                tap()
        else:
            self.memory[name] = forward(*given, **named)
        return self.memory[name]


@torch.no_grad()
def _early_modules(graph: Graph, late: Collection[str], image: Tensor) -> set[str]:
    """Those that run once, end before a late layer starts, and whose output nothing changes in place."""
    events: list[tuple[str, list[tuple[Tensor, int]]]] = []

    def ended(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        events.append((name, [(tensor, tensor._version) for tensor in _tensors(output)]))

    with ExitStack() as hooks:
        for name, module in graph.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(ended, name)))
        graph(image)
    names = [name for name, _ in events]
    return {
        name
        for name, outputs in events[: min(map(names.index, late))]
        if names.count(name) == 1 and outputs and all(tensor._version == before for tensor, before in outputs)
    }


def _tensors(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, (Mapping, tuple, list)):
        for part in output.values() if isinstance(output, Mapping) else output:
            yield from _tensors(part)
