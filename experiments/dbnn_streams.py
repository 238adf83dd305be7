"""The DBNN paper's Table 1: a small variational network on streams of EMG and of a room's occupancy.

Every figure is a mean of three seeds. For Occupancy, the choices that the paper leaves open are all tried.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from common import Results, mean_of, parser
from torch import Tensor, nn

from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.stream.histogram import OchParameters
from dbnn_ros.stream.paper import PaperDbnn

SAMPLES, SEEDS, BATCH, WIDTH = 30, 3, 30, 50
COLUMNS = {"RMSE": ("RMSE", 3), "NLL": ("NLL", 3), "Cov-90": ("Cov-90", 1)}
Row = dict[str, float]


class Flipout(nn.Module):
    """``count`` independent mean-field Gaussian layers side by side, trained with Flipout (Wen et al.,
    2018)."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.mean = nn.Parameter((2 * torch.rand(count, inputs, outputs) - 1) / inputs**0.5)
        self.rho = nn.Parameter(torch.full_like(self.mean, -3.0))
        self.bias = nn.Parameter(torch.zeros(count, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        mean = torch.baddbmm(self.bias, x, self.mean)
        signs_in, signs_out = ((torch.rand_like(like) - 0.5).sign() for like in (x, mean))
        return mean + (x * signs_in) @ (F.softplus(self.rho) * torch.randn_like(self.rho)) * signs_out

    def divergence(self) -> Tensor:
        """Of each, from the standard normal prior."""
        sigma = F.softplus(self.rho)
        return ((sigma**2 + self.mean**2 - 1) / 2 - sigma.log()).sum(dim=(1, 2))


class Networks(nn.Module):
    """Two hidden layers of 50 units, with the paper's learning rate and batch size."""

    def __init__(self, count: int, inputs: int, classes: int) -> None:
        super().__init__()
        self.layers = [Flipout(count, *sides) for sides in pairwise((inputs, WIDTH, WIDTH, classes))]
        self.stack = nn.Sequential(self.layers[0], nn.ReLU(), self.layers[1], nn.ReLU(), self.layers[2])

    def learn(self, x: Tensor, y: Tensor, kl_weights: Tensor, stops: Sequence[int]) -> Iterator[int]:
        """``x`` has each network's own inputs. It pauses after each number of steps in ``stops``."""
        optimiser, each = torch.optim.Adam(self.parameters(), 1e-3), torch.arange(len(x))[:, None]
        for step in range(1, stops[-1] + 1):
            batch = torch.randint(len(y), (len(x), BATCH))
            fit = F.cross_entropy(self.stack(x[each, batch]).mT, y[batch], reduction="sum") / BATCH
            optimiser.zero_grad()
            (fit + kl_weights @ sum(layer.divergence() for layer in self.layers)).backward()
            optimiser.step()
            if step in stops:
                yield step

    @torch.no_grad()
    def sampled(self, index: int, x: Tensor) -> tuple[Tensor, Tensor]:
        """One network's probabilities as samples × rows × classes, and each sample's weights as a vector."""
        weights = [
            layer.mean[index] + F.softplus(layer.rho[index]) * torch.randn(SAMPLES, *layer.rho.shape[1:])
            for layer in self.layers
        ]
        outputs = []
        for sample in range(SAMPLES):
            h = x
            for depth, (layer, weight) in enumerate(zip(self.layers, weights, strict=True)):
                h = (h.relu() if depth else h) @ weight[sample] + layer.bias[index]
            outputs.append(h.softmax(dim=1))
        return torch.stack(outputs), torch.cat([weight.flatten(1) for weight in weights], dim=1)


def streamed(x: Tensor, table: Tensor, weights: Tensor, seed: int) -> Tensor:
    """DBNN as printed, with each pass looked up in ``table``."""
    values, vectors = torch.linalg.eigh((centred := weights - weights.mean(dim=0)) @ centred.T)
    index = WeightIndex(SAMPLES, vectors * values.clamp_min(0).sqrt())
    dbnn: PaperDbnn[Tensor] = PaperDbnn(index, OchParameters(10, 1.3, keep_newest=False), seed)
    steps = (dbnn.step(row, partial(Tensor.__getitem__, table[:, t])) for t, row in enumerate(x))
    return torch.stack([shares @ torch.stack(members) for members, shares in steps])


def scores(p: Tensor, y: Tensor) -> Row:
    """RMSE is over every class's probability."""
    return {
        "RMSE": float((p - F.one_hot(y, p.size(1))).square().mean().sqrt()),
        "NLL": float(F.nll_loss(p.clamp_min(1e-12).log(), y)),
        "Cov-90": 100 * float((p.amax(dim=1) >= 0.9).float().mean()),
    }


def both_methods(networks: Networks, first: int, x: Tensor, y: Tensor) -> dict[str, Row]:
    """Of the networks from ``first`` on, which differ only in their seeds."""
    runs = [networks.sampled(first + seed, x) for seed in range(SEEDS)]
    return {
        "MU": mean_of(scores(table.mean(dim=0), y) for table, _ in runs),
        "DBNN": mean_of(scores(streamed(x, *run, seed), y) for seed, run in enumerate(runs)),
    }


def emg(folder: Path, results: Results) -> None:
    """As in the paper, the first nine tenths train, and the rest is streamed in order."""
    rows = [
        np.genfromtxt(file, np.float32, skip_header=1, invalid_raise=False)
        for file in sorted(folder.glob("*/*.gz"))
    ]
    table = torch.from_numpy(np.concatenate(rows))
    x, y, split = table[:, 1:9], table[:, 9].long(), len(table) * 9 // 10
    x = (x - x[:split].mean(dim=0)) / x[:split].std(dim=0)
    networks = Networks(SEEDS, 8, 8)
    list(
        networks.learn(x[:split].expand(SEEDS, -1, -1), y[:split], torch.full((SEEDS,), 1 / split), [20_000])
    )
    found = both_methods(networks, 0, x[split:], y[split:])
    shares = (torch.bincount(y[:split], minlength=8) / split).expand(len(y) - split, -1)
    results.add("EMG", found | {"class shares alone": scores(shares, y[split:])}, COLUMNS)


def occupancy(folder: Path, results: Results) -> None:
    files = {}
    for name in ("datatraining", "datatest", "datatest2"):
        table = np.loadtxt(folder / f"{name}.txt", np.float32, delimiter=",", skiprows=1, usecols=range(2, 8))
        files[name] = torch.from_numpy(table[:, :5]), torch.from_numpy(table[:, 5]).long()
    x, y = files["datatraining"]
    scalings = {
        "standardised": (x.mean(dim=0), x.std(dim=0)),
        "0 to 1": (x.amin(dim=0), x.amax(dim=0) - x.amin(dim=0)),
        "raw": (torch.zeros(5), torch.ones(5)),
    }
    kl_weights = {"KL/N": 1 / len(y), "KL/10N": 0.1 / len(y)}
    choices = list(product(scalings, kl_weights))

    def scaled(x: Tensor, scaling: str) -> Tensor:
        return (x - scalings[scaling][0]) / scalings[scaling][1]

    networks = Networks(len(choices) * SEEDS, 5, 2)
    inputs = torch.stack([scaled(x, scaling) for scaling, _ in choices]).repeat_interleave(SEEDS, dim=0)
    weights = torch.tensor([kl_weights[kl] for _, kl in choices]).repeat_interleave(SEEDS)
    for steps in networks.learn(inputs, y, weights, [1000, 3000, 10_000]):
        rows = {
            f"{scaling}, {kl}": {
                name: mean_of(
                    scores(
                        networks.sampled(number * SEEDS + seed, scaled(given, scaling))[0].mean(dim=0), truth
                    )
                    for seed in range(SEEDS)
                )["NLL"]
                for name, (given, truth) in files.items()
            }
            for number, (scaling, kl) in enumerate(choices)
        }
        results.add(f"Occupancy, NLL of MU after {steps} steps", rows, places=dict.fromkeys(files, 3))
    for scaling, name in product(("standardised", "0 to 1"), ("datatest", "datatest2")):
        given, truth = files[name]
        found = both_methods(
            networks, choices.index((scaling, "KL/N")) * SEEDS, scaled(given, scaling), truth
        )
        results.add(f"Occupancy, {scaling}, {name}", found, COLUMNS)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    torch.set_num_threads(1)
    results = Results(arguments.out)
    for experiment in (occupancy, emg):
        torch.manual_seed(0)
        experiment(arguments.data / experiment.__name__, results)


if __name__ == "__main__":
    main()
