"""What a bundle's ``manifest.json`` says, and the checks on it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, TypedDict

import msgspec

from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.model.novelty.spec import NOVELTY, NoveltySpec
from dbnn_ros.settings import Settings
from dbnn_ros.settings.policy import Calibration, Policy, make_policy
from dbnn_ros.util.classes import Classes
from dbnn_ros.util.numbers import Count, Finite, Positive

FORMAT = "dbnn-bundle"
VERSION = 4
"""Version 2 adds novelty and its levels, graphs and wirings. Version 3 adds safe classes, the anomaly head
and the DINOv2 network. Version 4 adds what was taught. A bundle is written in the oldest version that holds
it, so that it keeps its hash. A release refuses later versions, since it would drop what it does not know."""


_REQUIRED = {
    "": {"classes", "posterior", "calibration", "files"},
    "input": {"width", "height", "mean", "std"},
    "posterior": {"n", "tau", "folds"},
    "calibration": {"temperatures", "min_confidence", "max_epistemic"},
}
"""Every version has these, so a default would hide damage."""


def parse_input(data: dict[str, Any]) -> InputSpec:
    """Raises ValueError with the cause."""
    return msgspec.convert(data, InputSpec)


@dataclass(frozen=True)
class PosteriorSpec:
    """Where weight samples come from.

    For ``inf`` the precision is ``n * F + tau * I``, with ``tau`` times the layer's own prior where the
    posterior's file holds one. ``folds`` lists the (convolution, batch norm) pairs that were merged
    before fitting. ``dropout`` needs none of these.
    """

    kind: Annotated[str, msgspec.Meta(pattern="(?i)^(inf|dropout)$")]
    n: Positive = 1.0
    tau: Positive = 1.0
    folds: tuple[tuple[str, str], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", self.kind.lower())


@dataclass(frozen=True)
class Taught:
    """One source of a learnt bundle. ``id`` follows from its content, and ``labels`` says who made those.

    On its held-out frames, ``temperature`` calibrated the head, whose mean Gini impurity was ``impurity``.
    """

    id: str
    name: str
    labels: str
    frames: Count
    classes: tuple[str, ...]
    safe: tuple[str, ...]
    temperature: Positive = 1.0
    impurity: Finite = 0.1


class _Class(TypedDict):
    name: str
    colour: Annotated[str, msgspec.Meta(pattern="^#?[0-9a-fA-F]{6}$")]


class _File(TypedDict):
    name: str
    sha256: str


@dataclass(frozen=True)
class Manifest:
    """``network`` is read by ``networks.build``; ``files`` maps a role to a name and a SHA-256."""

    network: dict[str, Any]
    input: InputSpec
    classes: Classes
    posterior: PosteriorSpec | None = None
    calibration: Calibration = field(default_factory=Calibration)
    provenance: dict[str, Any] = field(default_factory=dict)
    files: dict[str, _File] = field(default_factory=dict)
    novelty: NoveltySpec | None = None
    safe_classes: tuple[str, ...] = ()
    taught: tuple[Taught, ...] = ()

    @property
    def scorers(self) -> tuple[str, ...]:
        """The names of the maps that a pass gives beside the logits."""
        return (NOVELTY,) if self.novelty else ()

    @property
    def has_dinov2(self) -> bool:
        return self.network.get("name") == "dinov2"

    def policy(self, settings: Settings) -> Policy:
        return make_policy(self.calibration, self.classes, self.safe_classes, settings)

    def recording(self, **records: Any) -> Manifest:
        """With these entries in its provenance. None removes one."""
        kept = {name: record for name, record in (self.provenance | records).items() if record is not None}
        return replace(self, provenance=kept)

    def to_json(self) -> str:
        data: dict[str, Any] = {"format": FORMAT, "version": VERSION, **asdict(self)}
        if not self.taught:
            data["version"] = 3
            del data["taught"]
        new_network = self.network.keys() & {"wiring", "arguments", "steps"}
        anomaly_head = self.novelty and not self.novelty.compared
        if not (self.safe_classes or anomaly_head or self.has_dinov2):
            data["version"] = 2
            del data["safe_classes"]
        levels = self.calibration.familiar or self.calibration.min_safety
        if data["version"] == 2 and not (self.novelty or levels or new_network):
            data["version"] = 1
            del data["novelty"]
            for key in ("max_novelty", "familiar", "min_safety"):
                del data["calibration"][key]
        data["classes"] = [
            {"name": name, "colour": "#" + bytes(colour).hex()}
            for name, colour in zip(self.classes.names, self.classes.colours, strict=True)
        ]
        return json.dumps(data, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Manifest:
        """Raises ValueError with the cause."""
        data = json.loads(text)
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError(f"its format is not '{FORMAT}'")
        if data.get("version") not in range(1, VERSION + 1):
            raise ValueError(
                f"it has format version {data.get('version')!r}, and this release reads "
                f"versions 1 to {VERSION}; upgrade dbnn_ros"
            )
        for entry, keys in _REQUIRED.items():
            holder = data.get(entry) if entry else data
            for key in keys - holder.keys() if isinstance(holder, dict) else ():
                raise ValueError(f"the entry '{key}' is missing")
        listed = msgspec.convert(data["classes"], list[_Class])
        colours = [bytes.fromhex(entry["colour"].lstrip("#")) for entry in listed]
        classes = Classes.named([entry["name"] for entry in listed], [(r, g, b) for r, g, b in colours])
        return msgspec.convert(data | {"classes": asdict(classes)}, cls)
