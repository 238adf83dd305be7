"""The DBNN paper's experiments on small networks: a regression stream, and time against depth."""

from __future__ import annotations

import time
from functools import partial

import numpy as np
import torch
from common import Results, mean_of, parser
from torch import Tensor, nn

from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.stream.histogram import OchParameters
from dbnn_ros.stream.paper import PaperDbnn

SAMPLES = 30
Rows = dict[str, dict[str, float]]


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
        "Time, ms": depth(paper),
    }.items():
        results.add(title, rows, {key: (key, 3) for key in next(iter(rows.values()))})


if __name__ == "__main__":
    main()
