"""Keeps a drawn weight set in a bundle, so that the node starts sooner."""

from __future__ import annotations

from dbnn_ros.io.model import Model, pack_samples
from dbnn_ros.io.store import Bundle
from dbnn_ros.util.errors import BundleError


def store_weight_set(model: Model, count: int, seed: int) -> Bundle:
    tensors = pack_samples(model.weight_source().draw(model.network, count, seed))
    if not tensors:
        raise BundleError("MC dropout draws no weights, so there is nothing to store")
    manifest = model.bundle.manifest.recording(samples=model.set_key(count, seed))
    return Bundle.write(model.bundle.path, manifest, samples=tensors)


def remove_weight_set(bundle: Bundle) -> Bundle:
    return Bundle.write(bundle.path, bundle.manifest.recording(samples=None), samples=None)
