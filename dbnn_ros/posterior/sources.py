"""Sources of weight samples, behind one interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Protocol

import torch
from torch import Tensor, nn

from dbnn_ros.posterior.curvature import Curvature
from dbnn_ros.posterior.layers import Layer
from dbnn_ros.posterior.sampler import InfSampler
from dbnn_ros.posterior.sparse import InformationForm

Draw = Callable[[torch.Generator], Tensor]


@dataclass(frozen=True)
class WeightSample:
    """Tensors that stand in for the network's own, by name, and a seed for its dropout masks.

    A ``mirror`` is the sample before it, reflected about a centre that all pairs share.
    """

    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    dropout_seed: int | None = None
    mirror: bool = False


class _Shifted(Mapping[str, Tensor]):
    """Centre ± deviation, computed on use, so that a mirrored pair takes the memory of one sample."""

    def __init__(self, centre: Mapping[str, Tensor], deviation: Mapping[str, Tensor], sign: int) -> None:
        self._centre, self._deviation, self._sign = centre, deviation, sign

    def __getitem__(self, name: str) -> Tensor:
        return self._centre[name].add(self._deviation[name], alpha=self._sign)

    def __iter__(self) -> Iterator[str]:
        return iter(self._centre)

    def __len__(self) -> int:
        return len(self._centre)


class WeightSource(Protocol):
    def draw(self, network: nn.Module, count: int, seed: int) -> list[WeightSample]:
        """``count`` samples, or all that there are. The network is left as it is."""


@dataclass(frozen=True)
class Gaussian(ABC):
    """A Laplace posterior around the trained weights, with precision n·F + tau·I.

    Samples come in mirrored pairs W ± ΔW. Each is still an exact draw, and a set takes
    half the time.
    """

    n: float
    tau: float

    @abstractmethod
    def layer_names(self) -> list[str]: ...

    @abstractmethod
    def sampler(self, name: str) -> Draw:
        """Draws one layer's ΔW."""

    def draw(self, network: nn.Module, count: int, seed: int) -> list[WeightSample]:
        generator = torch.Generator().manual_seed(seed)
        centre: dict[str, Tensor] = {}
        deviations: list[dict[str, Tensor]] = [{} for _ in range(0, count, 2)]
        for name in self.layer_names():
            layer, draw = Layer(name, network.get_submodule(name)), self.sampler(name)
            centre |= {key: self._centre(key, value) for key, value in layer.split(layer.mean.cpu()).items()}
            for deviation in deviations:
                deviation |= layer.split(draw(generator))
        signed = islice(product(deviations, (1, -1)), count)
        return [WeightSample(_Shifted(centre, shift, sign), mirror=sign < 0) for shift, sign in signed]

    def _centre(self, name: str, trained: Tensor) -> Tensor:
        return trained


@dataclass(frozen=True)
class Inf(Gaussian):
    """``offsets``, by parameter name, move the mean: see ``recentre``. ``priors`` multiply a layer's tau."""

    forms: Mapping[str, InformationForm]
    offsets: Mapping[str, Tensor] = field(default_factory=dict)
    priors: Mapping[str, float] = field(default_factory=dict)

    def _centre(self, name: str, trained: Tensor) -> Tensor:
        return trained + self.offsets[name] if name in self.offsets else trained

    def layer_names(self) -> list[str]:
        return sorted(self.forms)

    def sampler(self, name: str) -> Draw:
        return InfSampler(self.forms[name], self.n, self.tau * self.priors.get(name, 1.0)).draw


@dataclass(frozen=True)
class Efb(Gaussian):
    """KFAC's eigenvectors with corrected eigenvalues."""

    curvatures: Mapping[str, Curvature]

    def layer_names(self) -> list[str]:
        return sorted(self.curvatures)

    def sampler(self, name: str) -> Draw:
        return self._in_eigenbasis(name, self.curvatures[name].efb)

    def _independent(self, fisher: Tensor) -> Draw:
        spread = (self.n * fisher + self.tau).rsqrt()
        return lambda generator: spread * torch.randn(spread.shape, generator=generator)

    def _in_eigenbasis(self, name: str, eigenvalues: Tensor) -> Draw:
        curvature, draw = self.curvatures[name], self._independent(eigenvalues)
        return lambda generator: curvature.out_basis @ draw(generator) @ curvature.in_basis.mT


class Kfac(Efb):
    """F = G ⊗ A."""

    def sampler(self, name: str) -> Draw:
        return self._in_eigenbasis(name, self.curvatures[name].kfac)


class Diagonal(Efb):
    """The exact diagonal of F, and no correlations."""

    def sampler(self, name: str) -> Draw:
        return self._independent(self.curvatures[name].diagonal)


class McDropout:
    """The trained weights, with a fixed set of dropout masks for each sample."""

    def draw(self, network: nn.Module, count: int, seed: int) -> list[WeightSample]:
        seeds = torch.randint(2**31, (count,), generator=torch.Generator().manual_seed(seed))
        return [WeightSample(dropout_seed=value) for value in seeds.tolist()]


@dataclass(frozen=True)
class Ensemble:
    """Separately trained networks of one architecture, such as ``load_model(b).network``."""

    members: Sequence[nn.Module]

    def draw(self, network: nn.Module, count: int, seed: int) -> list[WeightSample]:
        return [WeightSample(member.state_dict()) for member in self.members[:count]]


def coordinates(samples: Sequence[WeightSample]) -> Tensor | None:
    """A short vector for each sample, with the distances that the samples have between them."""
    if not samples or not samples[0].tensors:
        return None
    products = torch.zeros(len(samples), len(samples), dtype=torch.float64)
    for name in samples[0].tensors:
        # In pieces that fit a processor's cache.
        for pieces in zip(*(sample.tensors[name].flatten().split(8192) for sample in samples), strict=True):
            rows = torch.stack(pieces).float().cpu()
            rows -= rows.mean(dim=0)
            products += rows @ rows.T
    values, vectors = torch.linalg.eigh(products)
    return (vectors * values.clamp_min(0).sqrt()).float()
