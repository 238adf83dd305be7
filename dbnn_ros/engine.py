"""The costly part of a Segmenter, which several of them can share: weight set and backend."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch

from dbnn_ros.backends.base import Backend, Workload
from dbnn_ros.backends.choose import choose_backend, resolve
from dbnn_ros.backends.reference import street_picture
from dbnn_ros.images.resize import Size, resize_picture
from dbnn_ros.io.model import Model
from dbnn_ros.io.store import Bundle
from dbnn_ros.linear_head.knowledge import Knowledge
from dbnn_ros.linear_head.online import feature_taps
from dbnn_ros.model.networks.dinov2 import PATCH
from dbnn_ros.model.networks.graph import LOGITS, Graph
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.posterior.sources import WeightSource, coordinates
from dbnn_ros.posterior.variance import VARIANCE, LastLayerVariance, log_factor
from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.settings import Settings
from dbnn_ros.settings.specs import BACKENDS
from dbnn_ros.util.errors import SettingError
from dbnn_ros.util.memory import available_bytes, release_memory
from dbnn_ros.util.threads import limit_threads

_MAPS_AT_ONCE = 4
"""A pass holds about this many times its largest map."""
_PROBES = 8
"""Samples from which the whole posterior's variance is measured."""
_BYTES_A_SAMPLE = 3
"""For each weight: a pair is drawn as one float32, and a backend copies that at 16 bits or more."""


@dataclass(frozen=True)
class Engine:
    """``maps`` names what each pass gives, the logits first. With ``learn_online``, it has what is ``known``.

    ``variance_offset`` turns the logarithm of the last layer's variance into that of the whole posterior's.
    """

    bundle: Bundle
    backend: Backend
    weight_index: WeightIndex
    input: InputSpec
    maps: tuple[str, ...]
    follows_shape: bool = False
    variance_offset: float = 0.0
    known: Knowledge | None = None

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
        asked, device = resolve(settings)
        spec = model.bundle.manifest.input.at(network_size(model.bundle, settings, device))
        is_int8 = asked in BACKENDS and BACKENDS[asked].precision == "int8"
        # A transformer's matrix products find their own ranges, frame by frame.
        ranges = model.ranges() if is_int8 and not model.bundle.manifest.has_dinov2 else None
        known = Knowledge.of(model.bundle) if settings.learn_online else None
        scale = spec.width * spec.height / math.prod(model.bundle.manifest.input.size)
        _check_memory(model, settings, scale * model.largest_map(), device)
        samples, scorers = [], dict(model.scorers)
        if source is not None:
            samples = source.draw(model.network, settings.samples, settings.seed)
        elif settings.method_spec.bayesian:
            samples, source = model.weight_set(settings.samples, settings.seed), model.weight_source()
        variance = source and LastLayerVariance.of(model.network, source, len(model.bundle.manifest.classes))
        scorers |= {VARIANCE: variance} if variance else {}
        graph = Graph(model.network, scorers | (feature_taps() if known else {}))
        work = Workload(graph, spec, samples, ranges, settings.follow_shape)
        backend, index = choose_backend(work, settings), WeightIndex(len(samples), coordinates(samples))
        del samples, work
        release_memory()
        offset = 0.0
        if variance and not variance.is_whole:
            with torch.no_grad():
                prepared = backend.prepare(resize_picture(street_picture(), spec.size))
                offset = log_factor([backend.forward(prepared, n) for n in range(min(index.size, _PROBES))])
        return cls(
            model.bundle, backend, index, spec, (LOGITS, *scorers), settings.follow_shape, offset, known
        )


def network_size(bundle: Bundle, settings: Settings, device: torch.device) -> Size:
    if settings.network_width:
        return settings.network_width, settings.network_height
    manifest = bundle.manifest
    if not (settings.max_tokens and manifest.has_dinov2 and device.type == "cpu"):
        return manifest.input.size
    patch = manifest.network["options"].get("patch", PATCH)
    scale = math.sqrt(settings.max_tokens * patch**2 / math.prod(manifest.input.size))
    width, height = (min(max(round(scale * side / patch), 4) * patch, side) for side in manifest.input.size)
    return (width, height) if scale < 1 else manifest.input.size


def _check_memory(model: Model, settings: Settings, largest_map: float, device: torch.device) -> None:
    """Refuse at once what would fail in an allocator, or on every frame. The needs are lower bounds."""
    posterior, free, where = model.bundle.manifest.posterior, available_bytes(), ""
    # An integrated GPU, as on a Jetson, shares the host's memory, and CUDA counts the page cache as used.
    discrete = device.type == "cuda" and not torch.cuda.get_device_properties(device).is_integrated
    if discrete and (on_gpu := torch.cuda.mem_get_info(device.index)[0]) < free:
        free, where = on_gpu, " on the GPU"
    needs = {"network_width and network_height": 4 * _MAPS_AT_ONCE * largest_map}
    if settings.method_spec.bayesian and posterior and posterior.kind == "inf":
        varied = sum(
            v.numel() for key, v in model.bundle.view("posterior").items() if key.endswith("/correction")
        )
        needs["samples"] = _BYTES_A_SAMPLE * varied * settings.samples
    for name, need in needs.items():
        if need > free:
            raise SettingError(
                f"this model needs about {need / 1e9:.1f} GB, and {free / 1e9:.1f} are free{where}; lower "
                f"{name}"
            )
