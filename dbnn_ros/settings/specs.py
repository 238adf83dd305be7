"""What each method and each backend is like. Code asks these tables, and never compares names."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto


class Fusion(Enum):
    """How a method combines passes. ``stream/methods.py`` has the class for each."""

    NONE = auto()
    MONTE_CARLO = auto()
    MOVING_AVERAGE = auto()
    PAPER = auto()
    ALIGNED = auto()


@dataclass(frozen=True)
class MethodSpec:
    """A ``bayesian`` method runs weight samples, and the others run the trained weights."""

    fusion: Fusion
    bayesian: bool

    @property
    def stateful(self) -> bool:
        """Whether a result depends on earlier frames."""
        return self.fusion not in (Fusion.NONE, Fusion.MONTE_CARLO)

    @property
    def has_spread(self) -> bool:
        """Whether several passes stand behind a result, so that epistemic and support mean something."""
        return self.fusion is not Fusion.NONE


METHODS = {
    "dbnn": MethodSpec(Fusion.ALIGNED, bayesian=True),
    "dbnn-paper": MethodSpec(Fusion.PAPER, bayesian=True),
    "du": MethodSpec(Fusion.ALIGNED, bayesian=False),
    "ema": MethodSpec(Fusion.MOVING_AVERAGE, bayesian=True),
    "mu": MethodSpec(Fusion.MONTE_CARLO, bayesian=True),
    "dnn": MethodSpec(Fusion.NONE, bayesian=False),
}
DEFAULT_METHOD, PLAIN_METHOD = "dbnn", "dnn"


def host_method(methods: Iterable[str]) -> str:
    """The method to start an engine with, so that it can serve all of ``methods``."""
    return DEFAULT_METHOD if any(METHODS[name].bayesian for name in methods) else PLAIN_METHOD


@dataclass(frozen=True)
class BackendSpec:
    """``tolerance`` is the most that its probabilities may differ from plain PyTorch's at start-up, as
    mean total variation. ``auto`` tries the ``automatic`` backends in the order of the table.
    """

    title: str
    runtime: str
    precision: str
    tolerance: float
    devices: tuple[str, ...] = ("cpu", "cuda")
    packages: tuple[str, ...] = ()
    runs_dropout: bool = True
    automatic: bool = True
    selectable: bool = True


_ONNX_RUNTIME = BackendSpec(
    "ONNX Runtime", "onnx", "float32", 1e-3, ("cpu",), ("onnxruntime", "onnx"), runs_dropout=False
)
BACKENDS = {
    "torch-bf16": BackendSpec("bfloat16", "torch", "bfloat16", 0.05, ("cpu",), automatic=False),
    "onnx": _ONNX_RUNTIME,
    "onnx-int8": replace(_ONNX_RUNTIME, precision="int8", tolerance=0.25, automatic=False),
    "torch-fp16": BackendSpec("half precision", "torch", "float16", 0.02, ("cuda",), selectable=False),
    "torch": BackendSpec("channels-last layout", "torch", "float32", 5e-3),
}
