"""A bundle's content as live objects: the network, its posterior and its stored weight set."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

import numpy as np
import torch
from torch import Tensor, nn

from dbnn_ros.backends.profile import largest_map
from dbnn_ros.io.backbone import backbone_weights
from dbnn_ros.io.store import Bundle
from dbnn_ros.model.networks.adapter import Logits
from dbnn_ros.model.networks.build import build, load_weights, wiring_of
from dbnn_ros.model.networks.dinov2 import DinoSegmenter
from dbnn_ros.model.networks.folding import Fold, find_folds, fold
from dbnn_ros.model.networks.graph import Graph, Scorer
from dbnn_ros.model.novelty.scorer import AnomalyHead, NoveltyScorer
from dbnn_ros.model.novelty.spec import NOVELTY
from dbnn_ros.posterior.layers import KINDS, Layer
from dbnn_ros.posterior.sources import Inf, McDropout, WeightSample, WeightSource
from dbnn_ros.posterior.sparse import InformationForm
from dbnn_ros.util.errors import BundleError


@dataclass(frozen=True)
class Model:
    """``network`` is in eval mode, has its batch norms folded, and returns logits."""

    bundle: Bundle
    network: Logits
    folds: tuple[Fold, ...]
    scorers: Mapping[str, Scorer] = field(default_factory=dict)
    device: torch.device = torch.device("cpu")

    def on(self, device: torch.device) -> Model:
        """For fitting: the network moves there, and inputs follow it."""
        return replace(self, network=self.network.to(device), device=device)

    def probe(self) -> Tensor:
        return self.bundle.manifest.input.probe().to(self.device)

    @property
    def graph(self) -> Graph:
        return Graph(self.network, self.scorers)

    def to_input(self, rgb: np.ndarray) -> Tensor:
        """A frame of any size as the network takes it."""
        return self.bundle.manifest.input.tensor(rgb).to(self.device)

    def largest_map(self) -> int:
        """At the bundle's own input size."""
        spec = self.bundle.manifest.input
        try:
            return largest_map(self.network, self.probe())
        except Exception as error:  # The user's model.
            raise BundleError(f"the model cannot run at {spec.width}x{spec.height}: {error}") from error

    def ranges(self) -> dict[str, Tensor]:
        if "ranges" not in self.bundle.manifest.files:
            raise BundleError(
                f"int8 needs the value ranges that 'dbnn fit {self.bundle.path} SOURCE' measures"
            )
        return self.bundle.read("ranges")

    def weight_source(self) -> WeightSource:
        spec = self.bundle.manifest.posterior
        if spec is None:
            raise BundleError(
                f"{self.bundle.path} has no posterior yet; run 'dbnn fit {self.bundle.path} SOURCE', "
                "or use the method dnn or du"
            )
        if spec.kind == "dropout":
            return McDropout()
        tensors = self.bundle.read("posterior")
        forms = {
            name: InformationForm(*(tensors[f"{name}/{part.name}"] for part in fields(InformationForm)))
            for name in {key.rpartition("/")[0] for key in tensors}
        }
        modules = dict(self.network.named_modules())
        for name, form in forms.items():
            module = modules.get(name)
            if not isinstance(module, KINDS) or Layer(name, module).shape != form.correction.shape:
                raise BundleError(f"the posterior does not fit the layer {name}; run 'dbnn fit' again")
        offsets = {
            f"{name}.bias": tensors[f"{name}/offset"] / spec.tau
            for name in forms
            if f"{name}/offset" in tensors
        }
        priors = {name: float(tensors[f"{name}/prior"]) for name in forms if f"{name}/prior" in tensors}
        return Inf(spec.n, spec.tau, forms, offsets, priors)

    def weight_set(self, count: int, seed: int) -> list[WeightSample]:
        """The stored set, mapped, if it was drawn from this posterior in this way; else a new one."""
        manifest = self.bundle.manifest
        if "samples" in manifest.files and manifest.provenance.get("samples") == self.set_key(count, seed):
            samples: list[dict[str, Tensor]] = [{} for _ in range(count)]
            for key, value in self.bundle.view("samples").items():
                index, _, name = key.partition("/")
                samples[int(index)][name] = value
            return [WeightSample(sample, mirror=index % 2 == 1) for index, sample in enumerate(samples)]
        return self.weight_source().draw(self.network, count, seed)

    def set_key(self, count: int, seed: int) -> dict[str, object]:
        """All that a drawn set depends on."""
        manifest = self.bundle.manifest
        origin = [manifest.posterior, manifest.files.get("weights"), manifest.files.get("posterior")]
        return {"count": count, "seed": seed, "of": hashlib.sha256(repr(origin).encode()).hexdigest()}


def pack_posterior(posterior: Inf) -> dict[str, Tensor]:
    """Offsets are stored times tau, which does not change when the manifest's n and tau are rescaled."""
    forms = posterior.forms
    tensors = {f"{name}/{part}": value for name in forms for part, value in forms[name].stored().items()}
    for name, offset in posterior.offsets.items():
        tensors[f"{name.removesuffix('.bias')}/offset"] = offset * posterior.tau
    return tensors | {f"{name}/prior": torch.tensor([prior]) for name, prior in posterior.priors.items()}


def pack_samples(samples: list[WeightSample]) -> dict[str, Tensor]:
    return {
        f"{i}/{name}": value for i, sample in enumerate(samples) for name, value in sample.tensors.items()
    }


def trained_network(bundle: Bundle) -> Logits:
    """The network as it was stored, with nothing folded."""
    with torch.random.fork_rng(devices=[]):  # Building draws initial weights.
        model = build(bundle.manifest.network, len(bundle.manifest.classes))
    backbone = backbone_weights(bundle) if isinstance(model, DinoSegmenter) else {}
    load_weights(model, backbone | bundle.read("weights"), str(bundle.path))
    return Logits(model, wiring_of(bundle.manifest.network)).float().eval().requires_grad_(False)


def load_model(bundle: Bundle | str | os.PathLike[str] | None = None) -> Model:
    if not isinstance(bundle, Bundle):
        bundle = Bundle.open(bundle)
    manifest = bundle.manifest
    network = trained_network(bundle)
    probe = manifest.input.probe()
    try:
        folds = manifest.posterior.folds if manifest.posterior else find_folds(network, probe)
        fold(network, folds).requires_grad_(False)
        classes = network(probe).shape[1]
    except (AttributeError, RuntimeError, ValueError) as error:
        raise BundleError(f"the network of {bundle.path} does not fit its manifest: {error}") from error
    if classes != len(manifest.classes):
        raise BundleError(
            f"the network gives {classes} classes, but the manifest names {len(manifest.classes)}"
        )
    return Model(bundle, network, folds, {NOVELTY: _novelty(bundle, network)} if manifest.novelty else {})


def _novelty(bundle: Bundle, network: nn.Module) -> Scorer:
    spec = bundle.manifest.novelty
    assert spec is not None
    if missing := {tap.layer for tap in spec.taps} - dict(network.named_modules()).keys():
        raise BundleError(
            f"the novelty model reads {min(missing)}, which the network lacks; run 'dbnn fit' again"
        )
    with torch.random.fork_rng(devices=[]):
        scorer = NoveltyScorer(spec, len(bundle.manifest.classes)) if spec.compared else AnomalyHead(spec)
    load_weights(scorer, bundle.read(NOVELTY), f"the novelty model of {bundle.path}")
    return scorer.eval().requires_grad_(False)
