"""What one pass computes: the logits, and a map from each scorer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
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
    N×1×h×w: the logit of a probability.
    """

    layers: tuple[str, ...] = ()


class Graph(nn.Module):
    """A network with its scorers. Its layers keep their names, so weight samples fit it too."""

    def __init__(self, network: Logits, scorers: Mapping[str, Scorer] | None = None) -> None:
        super().__init__()
        self.model, self.wiring, self.scorers = network.model, network.wiring, nn.ModuleDict(scorers)
        self.eval()

    @property
    def names(self) -> list[str]:
        return [LOGITS, *self.scorers]

    @property
    def taps(self) -> set[str]:
        """The modules whose outputs the scorers read."""
        return {layer for scorer in self.scorers.values() for layer in scorer.layers}  # type: ignore[union-attr]

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        with watching(self, self.taps) as seen:
            logits = self.wiring.run(self.model, image)
        scores = {
            name: scorer([seen[layer] for layer in scorer.layers], image, logits.to(image.dtype))  # type: ignore[union-attr]
            for name, scorer in self.scorers.items()
        }
        return {LOGITS: logits, **scores}


@contextmanager
def watching(network: nn.Module, layers: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Gives the latest output of each of the named modules, in the order in which they first finished."""
    seen: dict[str, Any] = {}

    def keep(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        seen[name] = output

    with ExitStack() as hooks:
        for name in layers:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(partial(keep, name)))
        yield seen
