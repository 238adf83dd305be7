"""What a bundle's ``manifest.json`` says, and the checks on it."""

from __future__ import annotations

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from dbnn_ros.io.classes import Classes

FORMAT = "dbnn-bundle"
VERSION = 1


def _number(value: Any, name: str, low: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise ValueError(f"{name} must be a number, not {value!r}")
    if not low < value < math.inf:
        raise ValueError(f"{name} must be finite{f' and above {low:g}' * (low > -math.inf)}, not {value!r}")
    return float(value)


@dataclass(frozen=True)
class InputSpec:
    """The network takes ``(rgb / 255 - mean) / std`` at this size."""

    width: int = 480
    height: int = 360
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @classmethod
    def parse(cls, data: dict[str, Any]) -> InputSpec:
        width, height = (int(_number(data[key], f"input {key}", 15)) for key in ("width", "height"))
        mean = tuple(_number(value, "input mean") for value in data["mean"])
        std = tuple(_number(value, "input std", 0) for value in data["std"])
        if len(mean) != 3 or len(std) != 3:
            raise ValueError("the input's mean and std need three numbers each")
        return cls(width, height, mean, std)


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
class Calibration:
    """A temperature for each method, and the limits past which a pixel is ``unknown``.

    ``labelled`` is false until ``dbnn calibrate`` has seen labels.
    """

    temperatures: dict[str, float] = field(default_factory=dict)
    min_confidence: float = 0.5
    max_epistemic: float = 0.3
    labelled: bool = False

    @classmethod
    def parse(cls, data: dict[str, Any]) -> Calibration:
        return cls(
            {key: _number(value, "a temperature", 0) for key, value in data["temperatures"].items()},
            _number(data["min_confidence"], "min_confidence"),
            _number(data["max_epistemic"], "max_epistemic", 0),
            bool(data["labelled"]),
        )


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

    def to_json(self) -> str:
        data = {"format": FORMAT, "version": VERSION, **asdict(self)}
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
        if _number(data.get("version"), "the version") != VERSION:
            raise ValueError(
                f"it has format version {data.get('version')!r}, and this release reads "
                f"version {VERSION}; upgrade dbnn_ros"
            )
        try:
            colours = [bytes.fromhex(entry["colour"].lstrip("#")) for entry in data["classes"]]
            return cls(
                network=dict(data["network"]),
                input=InputSpec.parse(data["input"]),
                classes=Classes.named(
                    [entry["name"] for entry in data["classes"]], [(r, g, b) for r, g, b in colours]
                ),
                posterior=PosteriorSpec.parse(data["posterior"]) if data["posterior"] else None,
                calibration=Calibration.parse(data["calibration"]),
                provenance=dict(data["provenance"]),
                files={
                    role: {"name": str(entry["name"]), "sha256": str(entry["sha256"])}
                    for role, entry in data["files"].items()
                },
            )
        except KeyError as error:
            raise ValueError(f"the entry {error} is missing") from error
        except (TypeError, AttributeError) as error:
            raise ValueError(f"an entry has the wrong type ({error})") from error
