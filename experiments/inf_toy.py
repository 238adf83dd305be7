"""The INF paper's toy regression: how far each approximation is from the exact information matrix."""

from __future__ import annotations

import torch
from common import Results, mean_of, parser
from torch import Tensor, nn

from dbnn_ros.posterior.curvature import CurvatureFit
from dbnn_ros.posterior.layers import find_layers
from dbnn_ros.posterior.sparse import sparsify


def _dense(left: Tensor, right: Tensor, values: Tensor) -> Tensor:
    basis = torch.kron(left[0].contiguous(), right[0].contiguous())
    return basis * values.flatten() @ basis.T


def errors(seed: int) -> dict[str, dict[str, float]]:
    """For the middle layer of a 1-7-7-1 network on y = x³ + noise, relative to the exact matrix's norm."""
    torch.manual_seed(seed)
    x = 8 * torch.rand(100, 1, dtype=torch.float64) - 4
    y = (x**3 + 3 * torch.randn_like(x)) / 25
    network = nn.Sequential(nn.Linear(1, 7), nn.Tanh(), nn.Linear(7, 7), nn.Tanh(), nn.Linear(7, 1)).double()
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(1000):
        optimiser.zero_grad()
        (network(x) - y).square().mean().backward()
        optimiser.step()

    # With Gaussian noise the Fisher matrix is the mean outer product of the output's gradient.
    layers, inputs = find_layers(network, x, ["2"])[0], list(x[:, None])
    fit = CurvatureFit(network, layers, torch.Generator(), lambda output, _: output.sum())
    c = fit.run(inputs, inputs)["2"]
    gradients = torch.stack([fit.gradients(row)[0].flatten() for row in inputs])
    exact = gradients.T @ gradients / len(inputs)
    forms = {
        "Diagonal": c.diagonal.flatten().diag(),
        "KFAC": _dense(c.out_basis, c.in_basis, c.kfac),
        "EFB": _dense(c.out_basis, c.in_basis, c.efb),
    }
    for name, form in {
        "INF, full rank": sparsify(c, 56, "exact"),
        "INF, a quarter": sparsify(c, 14, "exact"),
        "INF, a quarter, floored": sparsify(c, 14),
    }.items():
        forms[name] = (
            _dense(form.out_basis, form.in_basis, form.eigenvalues) + form.correction.flatten().diag()
        )
    off = 1 - torch.eye(len(exact))
    return {
        name: {
            "whole": float((matrix - exact).norm() / exact.norm()),
            "diagonal": float((matrix - exact).diag().norm() / exact.diag().norm()),
            "off the diagonal": float(((matrix - exact) * off).norm() / (exact * off).norm()),
        }
        for name, matrix in forms.items()
    }


if __name__ == "__main__":
    results, runs = Results(parser(__doc__).parse_args().out), [errors(seed) for seed in range(5)]
    rows = {name: mean_of(run[name] for run in runs) for name in runs[0]}
    results.add("Relative error", rows, {key: (key, 3) for key in rows["EFB"]})
