"""What a bundle's ``manifest.json`` says, and the checks on it."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.model.novelty.spec import NOVELTY, NoveltySpec
from dbnn_ros.model.novelty.taps import FORMS, Tap
from dbnn_ros.settings import Settings
from dbnn_ros.settings.policy import Calibration, Policy, make_policy
from dbnn_ros.util.classes import Classes

FORMAT = "dbnn-bundle"
VERSION = 4
"""Version 2 adds novelty and its levels, graphs and wirings. Version 3 adds safe classes, the anomaly head
and the DINOv2 network. Version 4 adds what was taught. A bundle is written in the oldest version that holds
it, so that it keeps its hash. A release refuses later versions, since it would drop what it does not know."""


def _number(value: Any, name: str, low: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise ValueError(f"{name} must be a number, not {value!r}")
    if not low < value < math.inf:
        wanted = f"finite and above {low:g}" if low > -math.inf else "finite"
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return float(value)


def parse_input(data: dict[str, Any]) -> InputSpec:
    width, height = (int(_number(data[key], f"input {key}", 15)) for key in ("width", "height"))
    mean = tuple(_number(value, "input mean") for value in data["mean"])
    std = tuple(_number(value, "input std", 0) for value in data["std"])
    if len(mean) != 3 or len(std) != 3:
        raise ValueError("the input's mean and std need three numbers each")
    return InputSpec(width, height, mean, std)


@dataclass(frozen=True)
class PosteriorSpec:
    """Where weight samples come from.

    For ``inf`` the precision is ``n * F + tau * I``, with ``tau`` times the layer's own prior where the
    posterior's file holds one. ``folds`` lists the (convolution, batch norm) pairs that were merged
    before fitting. ``dropout`` needs none of these.
    """

    kind: str
    n: float = 1.0
    tau: float = 1.0
    folds: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, data: dict[str, Any]) -> PosteriorSpec:
        kind = str(data["kind"]).lower()
        if kind not in ("inf", "dropout"):
            raise ValueError(f"the posterior's kind must be inf or dropout, not {data['kind']!r}")
        return cls(
            kind,
            _number(data["n"], "posterior n", 0),
            _number(data["tau"], "posterior tau", 0),
            tuple((str(conv), str(norm)) for conv, norm in data["folds"]),
        )


@dataclass(frozen=True)
class Taught:
    """One source of a learnt bundle. ``id`` follows from its content, and ``labels`` says who made those.

    On its held-out frames, ``temperature`` calibrated the head, whose mean Gini impurity was ``impurity``.
    """

    id: str
    name: str
    labels: str
    frames: int
    classes: tuple[str, ...]
    safe: tuple[str, ...]
    temperature: float = 1.0
    impurity: float = 0.1

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Taught:
        return cls(
            str(data["id"]),
            str(data["name"]),
            str(data["labels"]),
            int(_number(data["frames"], "a source's frames", 0)),
            tuple(map(str, data["classes"])),
            tuple(map(str, data["safe"])),
            _number(data["temperature"], "a source's temperature", 0),
            _number(data["impurity"], "a source's impurity"),
        )


def _parse_calibration(data: dict[str, Any]) -> Calibration:
    return Calibration(
        {key: _number(value, "a temperature", 0) for key, value in data["temperatures"].items()},
        _number(data["min_confidence"], "min_confidence"),
        _number(data["max_epistemic"], "max_epistemic", 0),
        bool(data["labelled"]),
        _number(data.get("max_novelty", Calibration.max_novelty), "max_novelty", 0),
        None
        if data.get("familiar") is None
        else _number(data["familiar"], "the in-distribution baseline", 0),
        _number(data.get("min_safety", 0.0), "min_safety"),
    )


def _parse_novelty(data: dict[str, Any]) -> NoveltySpec:
    taps = tuple(
        Tap(
            str(tap["layer"]),
            int(_number(tap["channels"], "a tap's channels", 0)),
            tap["form"],
            int(_number(tap["stride"], "a tap's stride", 0)),
        )
        for tap in data["taps"]
    )
    compared = tuple(data["compared"])
    if (
        not (compared or len(taps) in (1, 2))
        or any(index not in range(len(taps)) for index in compared)
        or any(tap.form not in FORMS for tap in taps)
    ):
        raise ValueError("the novelty entry does not describe feature maps; run 'dbnn fit' again")
    return NoveltySpec(taps, compared)


@dataclass(frozen=True)
class Manifest:
    """``network`` is read by ``networks.build``; ``files`` maps a role to a name and a SHA-256."""

    network: dict[str, Any]
    input: InputSpec
    classes: Classes
    posterior: PosteriorSpec | None = None
    calibration: Calibration = field(default_factory=Calibration)
    provenance: dict[str, Any] = field(default_factory=dict)
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    novelty: NoveltySpec | None = None
    safe_classes: tuple[str, ...] = ()
    taught: tuple[Taught, ...] = ()

    @property
    def scorers(self) -> tuple[str, ...]:
        """The names of the maps that a pass gives beside the logits."""
        return (NOVELTY,) if self.novelty else ()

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
        if not (self.safe_classes or anomaly_head or self.network.get("name") == "dinov2"):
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
        if _number(data.get("version"), "the version") not in range(1, VERSION + 1):
            raise ValueError(
                f"it has format version {data.get('version')!r}, and this release reads "
                f"versions 1 to {VERSION}; upgrade dbnn_ros"
            )
        try:
            colours = [bytes.fromhex(entry["colour"].lstrip("#")) for entry in data["classes"]]
            return cls(
                network=dict(data["network"]),
                input=parse_input(data["input"]),
                classes=Classes.named(
                    [entry["name"] for entry in data["classes"]], [(r, g, b) for r, g, b in colours]
                ),
                posterior=PosteriorSpec.parse(data["posterior"]) if data["posterior"] else None,
                calibration=_parse_calibration(data["calibration"]),
                provenance=dict(data["provenance"]),
                files={
                    role: {"name": str(entry["name"]), "sha256": str(entry["sha256"])}
                    for role, entry in data["files"].items()
                },
                novelty=_parse_novelty(data["novelty"]) if data.get("novelty") else None,
                safe_classes=tuple(map(str, data.get("safe_classes", ()))),
                taught=tuple(map(Taught.parse, data.get("taught", ()))),
            )
        except KeyError as error:
            raise ValueError(f"the entry {error} is missing") from error
        except (TypeError, AttributeError) as error:
            raise ValueError(f"an entry has the wrong type ({error})") from error
