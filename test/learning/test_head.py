"""The linear head against dense algebra in float64."""

import pytest
import torch
import torch.nn.functional as F

from dbnn_ros.io.information import symmetric, triangle_of
from dbnn_ros.linear_head import head
from dbnn_ros.model.networks.dinov2 import TOKEN_FEATURES


@pytest.fixture(scope="module")
def frame():
    """Features, weights and targets, with the same as dense rows."""
    random = torch.Generator().manual_seed(0)
    tokens, fine = (
        torch.randn(TOKEN_FEATURES, 5, 7, generator=random),
        torch.rand(4, 30, 49, generator=random),
    )
    fine[-1], weights, targets = 1, *(torch.rand(*shape, 30, 49, generator=random) for shape in ((), (3,)))
    rows = torch.cat([F.interpolate(tokens[None], (30, 49), mode="bilinear")[0], fine]).flatten(1).T.double()
    return head.Features(tokens, fine), weights, targets, rows


def test_the_mean_is_that_of_dense_weighted_ridge_regression(frame):
    features, weights, targets, rows = frame
    matrix, vectors = features.information(weights, targets)
    weighted = rows.T * weights.flatten() * 35 / weights.numel()
    torch.testing.assert_close(matrix, weighted @ rows, atol=1e-3, rtol=1e-4)
    exact = torch.linalg.solve(head.precision(weighted @ rows), weighted @ targets.flatten(1).T.double())
    found = head.solve(symmetric(triangle_of(matrix)), vectors)
    torch.testing.assert_close(rows @ found.T.double(), rows @ exact, atol=1e-4, rtol=0)
    picked = features.at(torch.tensor([0, 17]), torch.tensor([48, 3]))
    torch.testing.assert_close(picked.double(), rows[[48, 17 * 49 + 3]], atol=1e-4, rtol=0)


def test_the_samples_have_the_dense_variance_which_is_least_where_it_was_taught(frame):
    features, weights, targets, rows = frame
    matrix, tokens = features.information(weights, targets)[0], slice(TOKEN_FEATURES)
    draw, random = head.token_posterior(matrix, 2, "head").sampler("head"), torch.Generator().manual_seed(0)
    samples = torch.cat([draw(random)[0] for _ in range(150)]).double()
    taught, new = (
        features.tokens.flatten(1).T.double(),
        torch.randn(35, TOKEN_FEATURES, generator=random).double(),
    )
    covariance = head.precision(matrix)[tokens, tokens].inverse()
    exact = [float((x @ covariance * x).sum(dim=1).mean()) for x in (taught, new)]
    assert [float((x @ samples.T).square().mean()) for x in (taught, new)] == pytest.approx(exact, rel=0.06)
    assert exact[1] > 1.5 * exact[0]
