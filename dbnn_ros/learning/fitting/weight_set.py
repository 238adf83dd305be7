"""Keeps a drawn weight set in a bundle, so that the node starts sooner."""

from __future__ import annotations

from dataclasses import replace

from dbnn_ros.io.model import Model, pack_samples
from dbnn_ros.io.store import Bundle
from dbnn_ros.util.errors import BundleError


def store_weight_set(model: Model, count: int, seed: int) -> Bundle:
    tensors = pack_samples(model.weight_source().draw(model.network, count, seed))
    if not tensors:
        raise BundleError("MC dropout draws no weights, so there is nothing to store")
    manifest = model.bundle.manifest
    provenance = manifest.provenance | {"samples": model.set_key(count, seed)}
    return Bundle.write(model.bundle.path, replace(manifest, provenance=provenance), samples=tensors)


def remove_weight_set(bundle: Bundle) -> Bundle:
    provenance = {key: value for key, value in bundle.manifest.provenance.items() if key != "samples"}
    return Bundle.write(bundle.path, replace(bundle.manifest, provenance=provenance), samples=None)
