"""The INF paper's Table 2: every weight source on MNIST, against notMNIST. Figures are means of three seeds.

Only MNIST's 10,000 test images are used: 6,000 train, 1,000 tune N and tau by NLL, and 3,000 are scored.
"""

from __future__ import annotations

import gzip
import math
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from common import Results, mean_of, parser
from torch import Tensor, nn

from dbnn_ros.evaluation.metrics import Scores
from dbnn_ros.posterior.curvature import CurvatureFit
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.layers import find_layers
from dbnn_ros.posterior.sources import Diagonal, Efb, Ensemble, Inf, Kfac, McDropout, WeightSource
from dbnn_ros.posterior.sparse import sparsify

SEEDS, MEMBERS, SAMPLES, TUNING_SAMPLES = 3, 5, 30, 8
GRID = list(product((6e2, 6e3, 6e4, 6e5), (1e2, 1e3, 1e4)))
Digits = tuple[Tensor, Tensor]


def read(folder: Path) -> Digits:
    images, labels = (
        np.frombuffer(
            gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    order = np.random.default_rng(0).permutation(len(labels))  # The file's two halves have different writers.
    return torch.tensor(images.reshape(-1, 1, 28, 28)[order]) / 255, torch.tensor(labels[order]).long()


def trained(x: Tensor, y: Tensor, seed: int) -> nn.Module:
    """LeNet-5, with dropout before its last two layers."""
    torch.manual_seed(seed)
    network = nn.Sequential(
        *(
            nn.Conv2d(1, 6, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(6, 16, 5),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ),
        *(nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Dropout(0.2), nn.Linear(120, 84), nn.ReLU()),
        *(nn.Dropout(0.2), nn.Linear(84, 10)),
    )
    optimiser = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(10):
        for batch in torch.randperm(len(x)).split(64):
            optimiser.zero_grad()
            F.cross_entropy(network(x[batch]), y[batch]).backward()
            optimiser.step()
    return network.eval().requires_grad_(False)


@torch.no_grad()
def predicted(network: nn.Module, source: WeightSource | None, x: Tensor, count: int, seed: int) -> Tensor:
    if source is None:
        return network(x).softmax(dim=1)
    samples = source.draw(network, count, seed)
    return torch.stack([run_sample(network, sample, x).softmax(dim=1) for sample in samples]).mean(dim=0)


def nll(p: Tensor, y: Tensor) -> float:
    return float(F.nll_loss(p.clamp_min(1e-12).log(), y))


def sources(
    networks: Sequence[nn.Module], x: Tensor, tuning: Digits, seed: int
) -> dict[str, WeightSource | None]:
    network, examples = networks[0], list(x[:3000, None])
    layers = find_layers(network, x[:1], ["*"])[0]
    curvatures = CurvatureFit(network, layers, torch.Generator().manual_seed(seed)).run(
        examples[:1000], examples
    )
    forms = {name: sparsify(curvature) for name, curvature in curvatures.items()}
    found: dict[str, WeightSource | None] = {
        "None": None,
        "MC dropout": McDropout(),
        "Ensemble": Ensemble(networks),
    }
    for kind in (Diagonal, Kfac, Efb, Inf):
        candidates = [Inf(n, tau, forms) if kind is Inf else kind(n, tau, curvatures) for n, tau in GRID]  # type: ignore[arg-type]
        found[kind.__name__] = min(
            candidates, key=lambda c: nll(predicted(network, c, tuning[0], TUNING_SAMPLES, seed), tuning[1])
        )
    return found


def main() -> None:
    arguments = parser(__doc__).parse_args()
    (x, y), letters = read(arguments.data / "mnist"), read(arguments.data / "notmnist")[0][:1000]
    networks = [trained(x[:6000], y[:6000], seed) for seed in range(SEEDS + MEMBERS - 1)]
    rows: dict[str, list[dict[str, float]]] = {}
    for seed in range(SEEDS):
        members = networks[seed : seed + MEMBERS]
        for name, source in sources(members, x[:6000], (x[6000:7000], y[6000:7000]), seed).items():
            p, strange = predicted(members[0], source, torch.cat([x[7000:], letters]), SAMPLES, seed).split(
                3000
            )
            scores = Scores(10)
            scores.add(
                y[7000:].numpy(), p.argmax(dim=1).numpy(), p.amax(dim=1).numpy(), p.T.contiguous().numpy()
            )
            row = dict(scores.summary("0123456789")) | {
                "entropy": float(torch.special.entr(strange).sum(dim=1).mean()) / math.log(10),
                "n": getattr(source, "n", None),
                "tau": getattr(source, "tau", None),
            }
            rows.setdefault(name, []).append(row)  # type: ignore[arg-type]
    results = Results(arguments.out)
    columns = {"acc": ("Acc", 2), "nll": ("NLL", 4), "ece": ("ECE", 2), "entropy": ("notMNIST entropy", 3)}
    results.add("Weight source", {name: mean_of(runs) for name, runs in rows.items()}, columns)
    by_seed = {f"{name} {seed}": run for name, runs in rows.items() for seed, run in enumerate(runs)}
    results.add("By seed", by_seed, columns | {"n": ("N", 0), "tau": ("tau", 0)})


if __name__ == "__main__":
    main()
