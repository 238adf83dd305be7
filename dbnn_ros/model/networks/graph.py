"""What one pass computes: the logits, and a map from each scorer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from dbnn_ros.model.networks.adapter import Logits

LOGITS = "logits"

Maps = Mapping[str, Tensor]
"""A pass's results by name, each with its channels first. All have the height and width of the logits."""


class Scorer(nn.Module):
    """Makes one more map from the network's work. It is part of the graph, so every backend runs it.

    ``forward(outputs, image, logits)`` gets the outputs of the modules that ``layers`` names, and returns
    N×1×h×w, such as the logit of a probability. One that ``reads_inputs`` gets their inputs instead.
    """

    layers: tuple[str, ...] = ()
    reads_inputs = False


class Graph(nn.Module):
    """A network with its scorers. Its layers keep their names, so weight samples fit it too."""

    def __init__(self, network: Logits, scorers: Mapping[str, Scorer] | None = None) -> None:
        super().__init__()
        self.model, self.wiring, self.scorers = network.model, network.wiring, nn.ModuleDict(scorers)
        self.eval()

    @property
    def names(self) -> list[str]:
        return [LOGITS, *self.scorers]

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        scorers: dict[str, Any] = dict(self.scorers.items())
        with ExitStack() as hooks:
            seen = [hooks.enter_context(watching(self, s.layers, s.reads_inputs)) for s in scorers.values()]
            logits = self.wiring.run(self.model, image)
        maps = {LOGITS: logits}
        for (name, scorer), found in zip(scorers.items(), seen, strict=True):
            maps[name] = scorer([found[layer] for layer in scorer.layers], image, logits.to(image.dtype))
        return maps


@contextmanager
def hooked(network: nn.Module, layers: Iterable[str], hook: Callable[..., None]) -> Iterator[None]:
    """Meanwhile ``hook(name, module, inputs, output)`` follows each call of the named modules."""
    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(hook, name)))
        yield


@contextmanager
def watching(network: nn.Module, layers: Iterable[str], inputs: bool = False) -> Iterator[dict[str, Any]]:
    """The latest output, or input, of each of the named modules."""
    seen: dict[str, Any] = {}

    def keep(name: str, _module: nn.Module, given: Any, output: Any) -> None:
        seen[name] = given[0] if inputs else output

    with hooked(network, layers, keep):
        yield seen
