import numpy as np
import outside_models
import pytest
import torch
from sklearn.covariance import EmpiricalCovariance
from torch import nn

from dbnn_ros import BundleError
from dbnn_ros.model.networks.adapter import Logits
from dbnn_ros.model.networks.resnet import ResNetSegmenter
from dbnn_ros.model.networks.unet import BayesianUNet
from dbnn_ros.model.novelty.distance import Distance
from dbnn_ros.model.novelty.head import Head
from dbnn_ros.model.novelty.taps import find_taps, named_taps

IMAGE = torch.randn(1, 3, 96, 128, generator=torch.Generator().manual_seed(0))


def test_the_distance_is_the_least_mahalanobis_distance_to_a_predicted_class():
    labels = torch.randint(3, (4, 1, 12, 16))  # The fourth class is never predicted.
    fine, coarse = torch.randn(4, 1, 5, 12, 16) + labels[:, :, None] + 3, torch.randn(4, 1, 2, 6, 8)
    logits = nn.functional.one_hot(labels, 4).permute(0, 1, 4, 2, 3).float()
    distance = Distance([5, 2], 4)
    distance.fit(([a, b], z) for a, b, z in zip(fine, coarse, logits, strict=True))

    enlarged = nn.functional.interpolate(coarse[:, 0], (12, 16), mode="bilinear")
    rows = torch.cat([fine[:, 0], enlarged], 1).movedim(1, -1).reshape(-1, 7).double().numpy()
    ids = labels.flatten().numpy()
    means = np.stack([rows[ids == c].mean(0) for c in range(3)])
    covariance = EmpiricalCovariance(assume_centered=True).fit(rows - means[ids]).covariance_
    precision = np.linalg.inv(covariance + 0.01 * covariance.diagonal().mean() * np.eye(7))
    gaps = rows[:192, None] - means
    expected = np.einsum("pci,ij,pcj->pc", gaps, precision, gaps).min(1)
    np.testing.assert_allclose(
        7 * distance([fine[0], coarse[0]]).exp().flatten().detach(), expected, rtol=2e-3
    )


def test_a_head_takes_raw_features_as_it_took_standardised_ones():
    head, features = Head([6, 4, 3]), [5 * torch.rand(2, c, s, s) for c, s in ((6, 3), (4, 6), (3, 12))]
    means, deviations = (
        [f(part, (0, 2, 3), keepdim=True) for part in features] for f in (torch.mean, torch.std)
    )
    expected = head([(part - m) / d for part, m, d in zip(features, means, deviations, strict=True)])
    head.absorb(means, deviations)
    torch.testing.assert_close(head(features), expected, atol=1e-5, rtol=1e-4)


def layers(taps):
    return [tap.layer.removeprefix("model.") for tap in taps]


@pytest.mark.parametrize(
    "network, encoder, decoder",
    [
        (lambda: ResNetSegmenter(11, 16), ["encoder.layer1", "encoder.layer2", "encoder.layer3"], "fuse4"),
        (lambda: BayesianUNet(11, 4), ["encoder.2", "encoder.3", "encoder.4"], "decoder_dropout.4"),
    ],
)
def test_the_encoders_stages_and_the_last_map_are_found(network, encoder, decoder):
    taps, compared = find_taps(Logits(network()).eval(), IMAGE, 11)
    assert (layers(taps), layers(compared)) == ([*encoder, decoder], encoder[1:])


def test_a_transformers_blocks_are_read_as_maps():
    network = Logits(outside_models.Tokens()).eval()
    taps, compared = find_taps(network, IMAGE, 11)
    assert layers(compared) == ["blocks.1", "blocks"] and {(t.form, t.stride) for t in taps} == {
        ("tokens", 8)
    }
    tokens = torch.arange(193.0)[None, :, None].expand(1, 193, 16)
    assert taps[0].planes(tokens, IMAGE)[0, 0, 1, 2] == 1 + 16 + 2


def test_layers_that_the_user_names():
    network = Logits(outside_models.Net()).eval()
    taps = named_taps(network, IMAGE, ["stem", "norm"])
    assert [(tap.channels, tap.form) for tap in taps] == [(8, "planes"), (12, "channels_last")]
    with pytest.raises(BundleError, match="no module 'stern'.*did you mean 'stem'"):
        named_taps(network, IMAGE, ["stern"])
