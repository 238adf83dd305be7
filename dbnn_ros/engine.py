"""The costly part of a Segmenter, which several of them can share: weight set and backend."""

from __future__ import annotations

from dataclasses import dataclass

from dbnn_ros.backends.base import Backend, Workload
from dbnn_ros.backends.choose import choose_backend
from dbnn_ros.bundle.model import Model
from dbnn_ros.bundle.store import Bundle
from dbnn_ros.images.resize import Size
from dbnn_ros.memory import release_memory
from dbnn_ros.networks.input import InputSpec
from dbnn_ros.posterior.sources import WeightSource, coordinates
from dbnn_ros.settings import Settings
from dbnn_ros.stream.weights import WeightIndex
from dbnn_ros.threads import limit_threads
from dbnn_ros.traits import BACKENDS


@dataclass(frozen=True)
class Engine:
    """``maps`` names what each pass gives, the logits first."""

    bundle: Bundle
    backend: Backend
    weight_index: WeightIndex
    input: InputSpec
    maps: tuple[str, ...]
    follows_shape: bool = False

    @property
    def size(self) -> Size:
        return self.input.size

    def size_for(self, view: Size) -> Size:
        """The size at which the network takes a picture of the size ``view``."""
        return self.input.shaped_like(view).size if self.follows_shape else self.size

    @classmethod
    def start(cls, model: Model, settings: Settings, source: WeightSource | None = None) -> Engine:
        """Draw the weight set, if the method needs one, and make the backend ready."""
        limit_threads(settings.threads)
        spec = model.bundle.manifest.input
        if settings.network_width:
            spec = spec.at((settings.network_width, settings.network_height))
        asked = BACKENDS.get(settings.backend)
        ranges = model.ranges() if asked and asked.precision == "int8" else None
        samples = []
        if source is not None:
            samples = source.draw(model.network, settings.samples, settings.seed)
        elif settings.traits.bayesian:
            samples = model.weight_set(settings.samples, settings.seed)

        graph = model.graph
        backend = choose_backend(Workload(graph, spec, samples, ranges, settings.follow_shape), settings)
        places = coordinates(samples)
        index = WeightIndex(len(samples), None if places is None else places.to(backend.device))
        del samples
        release_memory()
        return cls(model.bundle, backend, index, spec, tuple(graph.names), settings.follow_shape)
