"""What a model knows, as a sum of sources, and the bundle that follows from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from dbnn_ros.io.backbone import BACKBONE
from dbnn_ros.io.information import INFORMATION, Information, pack_information, read_information, symmetric
from dbnn_ros.io.manifest import Manifest, PosteriorSpec, Taught
from dbnn_ros.io.model import pack_posterior
from dbnn_ros.io.store import DEFAULT_BUNDLE, Bundle
from dbnn_ros.linear_head import head
from dbnn_ros.model.networks.dinov2 import TOKEN_FEATURES
from dbnn_ros.model.novelty.spec import NOVELTY, NoveltySpec
from dbnn_ros.model.novelty.taps import Tap
from dbnn_ros.settings.policy import Calibration
from dbnn_ros.settings.specs import METHODS
from dbnn_ros.stream.unknown import in_distribution_baseline
from dbnn_ros.util.classes import Classes, Colour
from dbnn_ros.util.errors import BundleError, SettingError, SourceError

SHIPPED_INFORMATION = "information.safetensors"
"""In a shipped model's folder: Λ of the frames that it was trained on."""
THRESHOLDS = {"indoor": (0.6, 0.15), "large": (0.7, 0.02)}
"""``min_safety`` and ``max_novelty`` for each shipped model whose features a head may stand on."""
FRAMES_WORTH = 20
"""A source counts for this many frames at most, so that a long bag does not drown a few labelled ones."""
_MIN_CONFIDENCE = 0.3


@dataclass(frozen=True)
class Knowledge:
    """``bundle`` has the frozen network. The first of the ``sources`` is the shipped model that gave it.

    ``colours`` has every class that a source may name, in the order of their ids.
    """

    bundle: Bundle
    sources: tuple[Information, ...]
    colours: dict[str, Colour]

    @classmethod
    def of(cls, bundle: Bundle) -> Knowledge:
        manifest = bundle.manifest
        sources = read_information(bundle) if manifest.taught else [_shipped_information(bundle)]
        return cls(
            bundle, tuple(sources), dict(zip(manifest.classes.names, manifest.classes.colours, strict=True))
        )

    @classmethod
    def of_objects(cls) -> Knowledge:
        """No class yet, but what an object on the ground looks like."""
        return cls.of(Bundle.open(DEFAULT_BUNDLE.with_name("indoor"))).without("indoor")

    @property
    def base(self) -> str:
        return self.sources[0].taught.name

    @property
    def classes(self) -> Classes:
        return Classes.named(list(self.colours), list(self.colours.values()))

    @property
    def safe(self) -> tuple[str, ...]:
        return tuple(name for name in self.colours if any(name in s.taught.safe for s in self.sources))

    def plus(self, sources: Sequence[Information], colours: dict[str, Colour]) -> Knowledge:
        """A source that is here already counts once."""
        known = {source.taught.id: source for source in self.sources}
        for source in sources:
            first = known.setdefault(source.taught.id, source)
            known[source.taught.id] = max(first, source, key=lambda s: len(s.taught.classes))
        base, *others = known.values()
        added = {name: colour for name, colour in colours.items() if name not in self.colours}
        total = Knowledge(
            self.bundle, (base, *sorted(others, key=lambda s: s.taught.id)), self.colours | added
        )
        total._check_classes()
        return total

    def _check_classes(self) -> None:
        try:
            _ = self.classes
        except ValueError as error:
            raise BundleError(f"the classes do not go together: {error}; letter case must agree") from error
        for name in self.safe:
            users = {name in s.taught.safe: s.taught.name for s in self.sources if name in s.taught.classes}
            if False in users:
                raise BundleError(
                    f"the class '{name}' is safe in {users[True]} and not in {users[False]}; "
                    "give one of them another name in --classes"
                )

    def without(self, name: str) -> Knowledge:
        """Less the source of that name or id. The shipped model loses its classes, and keeps its novelty."""
        found = [source for source in self.sources if name in (source.taught.name, source.taught.id)]
        if len(found) != 1:
            listed = ", ".join(f"{s.taught.name} ({s.taught.id})" for s in found or self.sources)
            raise SettingError(f"--without: {len(found)} sources are called '{name}'; give one of {listed}")
        base, *others = self.sources
        if found[0] is base:
            base = Information(replace(base.taught, classes=(), safe=()), base.triangle, base.vectors[-1:])
        sources = base, *(source for source in others if source is not found[0])
        used = {name for source in sources for name in source.taught.classes}
        return Knowledge(self.bundle, sources, {n: colour for n, colour in self.colours.items() if n in used})

    @property
    def _teachers(self) -> list[Information]:
        return [source for source in self.sources if source.taught.classes]

    @property
    def temperature(self) -> float:
        logs = [math.log(source.taught.temperature) for source in self._teachers]
        return round(math.exp(sum(logs) / len(logs)), 3)

    def sums(self) -> tuple[Tensor, Tensor]:
        """Λ, and η with a row for each class."""
        names, triangle = list(self.colours), torch.zeros_like(self.sources[0].triangle, dtype=torch.float64)
        vectors = triangle.new_zeros(len(names), self.sources[0].vectors.size(1))
        for source in self._teachers:
            triangle += source.triangle
            vectors[[names.index(name) for name in source.taught.classes]] += source.vectors[:-1]
        return symmetric(triangle), vectors

    def write(self, out: Path) -> Bundle:
        """Solve for the head, and store it with its posterior and with every source's information."""
        names, (matrix, vectors) = list(self.colours), self.sums()
        self._check_both_sides(dict(zip(names, (vectors[:, -1] / matrix[-1, -1]).tolist(), strict=True)))
        logits = head.SCALE * head.solve(matrix, vectors)
        novelty = head.solve(
            matrix + self.sources[0].matrix * (not self.sources[0].taught.classes),
            torch.stack([source.vectors[-1] for source in self.sources]).double().sum(dim=0, keepdim=True),
        )
        posterior = head.token_posterior(matrix, len(names), "model.token_head")
        old = self.bundle.manifest
        taps = Tap("model.fuse4", len(matrix) - TOKEN_FEATURES - 1), Tap("model.backbone", TOKEN_FEATURES)
        manifest = Manifest(
            old.network | {"options": old.network["options"] | {"token_head": True}},
            old.input,
            self.classes,
            PosteriorSpec("inf", posterior.n, posterior.tau, old.posterior.folds if old.posterior else ()),
            self._calibration(matrix),
            novelty=NoveltySpec(taps, ()),
            safe_classes=self.safe,
            taught=tuple(source.taught for source in self.sources),
        )
        tensors = {
            "weights": self.bundle.read("weights") | _as_layers(logits, "classifier"),
            "posterior": pack_posterior(posterior),
            NOVELTY: _as_layers(novelty, "head"),
            INFORMATION: pack_information(self.sources),
        }
        carried = {BACKBONE: self.bundle.read(BACKBONE)} if BACKBONE in old.files else {}
        return Bundle.write(out, manifest, **tensors, **carried)

    def _check_both_sides(self, shares: dict[str, float]) -> None:
        for is_safe, kind in ((True, "safe ground"), (False, "anything but safe ground")):
            if sum(share for name, share in shares.items() if (name in self.safe) == is_safe) < 0.001:
                raise SourceError(f"the sources teach nothing: next to no pixel is known to show {kind}")

    def _calibration(self, matrix: Tensor) -> Calibration:
        """The baseline of uncertainty follows the information, and is that of the least known source.

        To second order, the mutual information is half of the logits' variance times the Gini impurity.
        """
        doubts = [s.taught.impurity / 2 * head.mean_variance(matrix, s.matrix) for s in self._teachers]
        min_safety, max_novelty = THRESHOLDS[self.base]
        return Calibration(
            dict.fromkeys(METHODS, self.temperature),
            min_confidence=_MIN_CONFIDENCE,
            labelled=True,
            max_novelty=max_novelty,
            familiar=in_distribution_baseline([max(doubts)]),
            min_safety=min_safety,
        )


def merged(bundles: Sequence[Bundle]) -> Knowledge:
    """The longest list of classes keeps its ids, so the bundles' order does not matter."""
    total, *others = sorted(map(Knowledge.of, bundles), key=lambda k: (-len(k.colours), list(k.colours)))
    for other in others:
        ids = [known.sources[0].taught.id for known in (total, other)]
        if ids[0] != ids[1]:
            raise BundleError(
                f"{total.bundle.path} and {other.bundle.path} stand on the features of different models, "
                f"{total.base} ({ids[0]}) and {other.base} ({ids[1]}); teach the sources of one again, with "
                "--add-to the other"
            )
        total = total.plus(other.sources, other.colours)
    return total


def _as_layers(rows: Tensor, fine: str) -> dict[str, Tensor]:
    return {
        "token_head.weight": rows[:, :TOKEN_FEATURES, None, None],
        f"{fine}.weight": rows[:, TOKEN_FEATURES:-1, None, None],
        f"{fine}.bias": rows[:, -1],
    }


def _shipped_information(bundle: Bundle) -> Information:
    """η is chosen so that, with nothing added, the solution is the shipped model's own two heads."""
    manifest = bundle.manifest
    shipped = (Bundle.open(DEFAULT_BUNDLE.with_name(name)) for name in THRESHOLDS)
    base = next((b for b in shipped if b.manifest.files["weights"] == manifest.files.get("weights")), None)
    if base is None:
        raise BundleError(
            f"{bundle.path} cannot be added to, because it keeps no record of what it was taught, as indoor, "
            "large and learnt bundles of format 4 do. Give its sources to 'dbnn learn' again, with or "
            "without --add-to indoor"
        )

    def rows(tensors: dict[str, Tensor], layer: str) -> Tensor:
        weights = torch.cat([tensors[f"{layer}.weight"].flatten(1), tensors[f"{layer}.bias"][:, None]], dim=1)
        return torch.nn.functional.pad(weights.double(), (TOKEN_FEATURES, 0))

    logits, stored = (
        rows(base.read("weights"), "classifier"),
        safetensors.torch.load_file(base.path / SHIPPED_INFORMATION),
    )
    scores = (logits - logits.mean(dim=0)) / head.SCALE
    scores[:, -1] += 1 / len(scores)  # They sum to 1, as labels do.
    vectors = torch.cat([scores, rows(base.read(NOVELTY), "head")]) @ head.precision(
        symmetric(stored["triangle"])
    )
    taught = Taught(
        manifest.files["weights"]["sha256"][:12],
        base.path.name,
        "shipped",
        int(stored["frames"]),
        manifest.classes.names,
        manifest.safe_classes,
        base.manifest.calibration.temperatures["dnn"],
    )
    return Information(taught, stored["triangle"].clone(), vectors.float())
