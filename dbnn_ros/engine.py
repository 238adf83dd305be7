"""The costly part of a Segmenter, which several of them can share: weight set and backend."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from dbnn_ros.backends.base import Backend, normalisation
from dbnn_ros.backends.choose import choose_backend
from dbnn_ros.errors import BundleError
from dbnn_ros.io.bundle import Bundle
from dbnn_ros.io.model import Model, probe_input
from dbnn_ros.io.resize import Size
from dbnn_ros.memory import release_memory
from dbnn_ros.posterior.sources import WeightSource, coordinates
from dbnn_ros.settings import BAYESIAN_METHODS, Settings
from dbnn_ros.stream.weights import WeightIndex


@dataclass(frozen=True)
class Engine:
    bundle: Bundle
    backend: Backend
    weights: WeightIndex
    size: Size

    @classmethod
    def start(cls, model: Model, settings: Settings, source: WeightSource | None = None) -> Engine:
        """Draw the weight set, if the method needs one, and make the backend ready."""
        if settings.threads:
            torch.set_num_threads(settings.threads)
            cv2.setNumThreads(settings.threads)
        bundle, spec = model.bundle, model.bundle.manifest.input
        if settings.network_width:
            spec = replace(spec, width=settings.network_width, height=settings.network_height)
        ranges = None
        if settings.backend == "onnx-int8":
            if "ranges" not in bundle.manifest.files:
                raise BundleError(
                    f"int8 needs the value ranges that 'dbnn fit {bundle.path} SOURCE' measures"
                )
            ranges = bundle.read("ranges")
        samples = []
        if source is not None:
            samples = source.draw(model.network, settings.samples, settings.seed)
        elif settings.method in BAYESIAN_METHODS:
            samples = model.weight_set(settings.samples, settings.seed)

        probe = (128 + 50 * probe_input(spec)[0].permute(1, 2, 0).numpy()).clip(0, 255)
        frame = np.ascontiguousarray(probe, np.uint8)
        scale_and_shift = normalisation(spec.mean, spec.std)
        backend = choose_backend(model.network, samples, scale_and_shift, frame, settings, ranges)
        places = coordinates(samples)
        weights = WeightIndex(len(samples), None if places is None else places.to(backend.device))
        del samples
        release_memory()
        return cls(bundle, backend, weights, spec.size)
