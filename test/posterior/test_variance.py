"""The epistemic uncertainty of one pass."""

import numpy as np
import pytest
import torch
from torch import nn

from dbnn_ros.linear_head import head
from dbnn_ros.model.networks.dinov2 import TOKEN_FEATURES
from dbnn_ros.posterior.variance import LastLayerVariance, information


def test_the_last_layers_variance_is_the_dense_one():
    rows = torch.randn(300, TOKEN_FEATURES, dtype=torch.float64)
    matrix = 50 * rows.T @ rows
    layer = nn.Conv2d(TOKEN_FEATURES, 2, 1, bias=False)
    scorer = LastLayerVariance.of(nn.ModuleDict({"head": layer}), head.token_posterior(matrix, 2, "head"), 2)
    covariance = torch.linalg.inv(matrix + 250 * torch.eye(TOKEN_FEATURES))
    for x in (rows[:100], torch.randn(100, TOKEN_FEATURES, dtype=torch.float64)):
        planes = x.T.float().view(1, -1, 10, 10)
        found = scorer([planes], None, planes).exp().mean()
        assert scorer.is_whole and float(found) == pytest.approx(
            float(((x @ covariance) * x).sum(1).mean()), rel=0.15
        )


def test_information_is_that_of_samples_where_their_spread_is_small():
    logits = torch.tensor([1.0, 0.0, -2.0])
    p = (logits + 0.3 * torch.randn(200_000, 3)).softmax(dim=1)
    sampled = torch.special.entr(p.mean(0)).sum() - torch.special.entr(p).sum(1).mean()
    assert float(information(logits, torch.tensor(0.09).log())) == pytest.approx(float(sampled), rel=0.05)


def test_history_that_is_misaligned_creates_none(tiny, frames):
    """With trust_scale at its most, a picture that jumps about is mixed with its own past in other places."""

    def level(method, jump):
        segmenter = tiny.fork(method=method, trust_scale=255.0, cut_share=1.0, burst_share=1.0)
        found = [segmenter.step(np.roll(frames[0], jump * (n % 2), axis=0)) for n in range(7)][-1]
        return found.epistemic.mean(), found.entropy.mean()

    (still, calm), (jumping, smeared) = level("dbnn", 0), level("dbnn", 40)
    assert smeared > 1.5 * calm and jumping < 2 * still and still > 0
    assert level("du", 40)[0] == 0
