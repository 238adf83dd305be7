"""The DBNN paper's experiments on small networks: a regression stream, Occupancy, and depth."""

from __future__ import annotations

import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from common import Results, mean_of, parser
from torch import Tensor, nn

from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.sources import WeightSample, coordinates
from dbnn_ros.stream.histogram import OchParameters
from dbnn_ros.stream.paper import PaperDbnn
from dbnn_ros.stream.weights import WeightIndex

SAMPLES = 30
Rows = dict[str, dict[str, float]]


def _under(network: nn.Module, samples: list[WeightSample], x: Tensor, index: int | None) -> Tensor:
    return network(x) if index is None else run_sample(network, samples[index], x)


def regression(rules: OchParameters) -> Rows:
    """y = w₀x + w₁ with w₀ ~ N(1, 0.02²) and w₁ ~ N(0, 0.2²), at t = 0 of x = vt, over 200 seeds."""
    rows = {}
    for speed in (0.3, 0.03, 0.003):
        runs = []
        for seed in range(200):
            noise = torch.randn(SAMPLES, 2, generator=torch.Generator().manual_seed(seed))
            weights = torch.tensor([1.0, 0.0]) + torch.tensor([0.02, 0.2]) * noise
            dbnn: PaperDbnn[Tensor] = PaperDbnn(WeightIndex(SAMPLES, weights), rules, seed)
            for t in range(-10, 1):
                x = torch.tensor([speed * t, 1.0])
                members, shares = dbnn.step(x[:1], partial(lambda w, x, i: w[i] @ x, weights, x))
            mean = shares @ torch.stack(members)
            runs.append(
                {"lag": -float(mean), "spread": float((shares @ (torch.stack(members) - mean) ** 2).sqrt())}
            )
        rows[f"v = {speed}, lambda = {rules.decay}"] = mean_of(runs)
    return rows


class Flipout(nn.Linear):
    """A mean-field Gaussian layer, trained with Flipout (Wen et al., 2018)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.rho = nn.Parameter(torch.full_like(self.weight, -3.0))

    def forward(self, x: Tensor) -> Tensor:
        mean = super().forward(x)
        if not self.training:
            return mean
        signs_in, signs_out = (torch.randn_like(like).sign() for like in (x, mean))
        return mean + F.linear(x * signs_in, self.deviation()) * signs_out

    def deviation(self) -> Tensor:
        return F.softplus(self.rho) * torch.randn_like(self.rho)

    def divergence(self) -> Tensor:
        """From the standard normal prior."""
        sigma = F.softplus(self.rho)
        return ((sigma**2 + self.weight**2 - 1) / 2 - sigma.log()).sum()


def _occupancy_rows(file: Path) -> tuple[Tensor, Tensor]:
    table = torch.from_numpy(np.loadtxt(file, np.float32, delimiter=",", skiprows=1, usecols=range(2, 8)))
    return table[:, :5], table[:, 5].long()


def _flipout_posterior(x: Tensor, y: Tensor) -> tuple[nn.Module, list[WeightSample]]:
    """Two hidden layers of 50 units, with the paper's learning rate and batch size."""
    torch.manual_seed(0)
    layers = {"0": Flipout(5, 50), "2": Flipout(50, 50), "4": Flipout(50, 2)}
    network = nn.Sequential(layers["0"], nn.ReLU(), layers["2"], nn.ReLU(), layers["4"])
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(10000):
        batch = torch.randint(len(x), (30,))
        prior = sum(layer.divergence() for layer in layers.values()) / len(x)
        optimiser.zero_grad()
        (F.cross_entropy(network(x[batch]), y[batch]) + prior).backward()
        optimiser.step()
    network.append(nn.Softmax(dim=-1)).eval().requires_grad_(False)
    return network, [
        WeightSample({f"{name}.weight": layer.weight + layer.deviation() for name, layer in layers.items()})
        for _ in range(SAMPLES)
    ]


def occupancy(folder: Path, rules: OchParameters) -> Rows:
    """Streams both of the data set's test files, since the paper does not say which it took."""
    train_x, train_y = _occupancy_rows(folder / "datatraining.txt")
    centre, spread = train_x.mean(0), train_x.std(0)
    network, samples = _flipout_posterior((train_x - centre) / spread, train_y)
    rows = {}
    for file in ("datatest.txt", "datatest2.txt"):
        x, y = _occupancy_rows(folder / file)
        x = (x - centre) / spread
        predictions = {"MU": torch.stack([run_sample(network, sample, x) for sample in samples]).mean(0)}
        for name, index in (("DBNN", WeightIndex(SAMPLES, coordinates(samples))), ("DU", WeightIndex())):
            dbnn: PaperDbnn[Tensor] = PaperDbnn(index, rules)
            steps = (dbnn.step(row, partial(_under, network, samples, row)) for row in x)
            predictions[name] = torch.stack([shares @ torch.stack(members) for members, shares in steps])
        for name, p in predictions.items():
            rows[f"{name}, {file}"] = {
                "RMSE": float((p[:, 1] - y).square().mean().sqrt()),
                "NLL": float(F.nll_loss(p.clamp_min(1e-12).log(), y)),
                "Cov-90": 100 * float((p.amax(1) >= 0.9).float().mean()),
            }
    return rows


@torch.no_grad()
def depth(rules: OchParameters) -> Rows:
    """Milliseconds an input, for networks 50 units wide."""
    rows = {}
    for layers in (1, 4, 16, 64):
        network = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(50, 50), nn.ReLU())))
        dbnn: PaperDbnn[Tensor] = PaperDbnn(WeightIndex(SAMPLES, torch.randn(SAMPLES, SAMPLES)), rules)
        times = []
        for x in torch.randn(100, 50):  # The pass takes the same time whatever its weights are.
            marks = [time.perf_counter()]
            for passes in (1, SAMPLES):
                torch.stack([network(x) for _ in range(passes)]).mean(0)
                marks.append(time.perf_counter())
            dbnn.step(x, partial(lambda network, x, _: network(x), network, x))
            times.append(np.diff([*marks, time.perf_counter()]))
        rows[f"{layers} layers"] = dict(
            zip(("DNN", "MU", "DBNN"), 1000 * np.median(times, axis=0), strict=True)
        )
    return rows


def main() -> None:
    arguments = parser(__doc__).parse_args()
    torch.set_num_threads(1)
    results = Results(arguments.out)
    paper, slow = OchParameters(10, 1.3, keep_newest=False), OchParameters(100, 0.01, keep_newest=False)
    for title, rows in {
        "Regression": regression(paper) | regression(slow),
        "Occupancy": occupancy(arguments.data / "occupancy", paper),
        "Time, ms": depth(paper),
    }.items():
        results.add(title, rows, {key: (key, 3) for key in next(iter(rows.values()))})


if __name__ == "__main__":
    main()
