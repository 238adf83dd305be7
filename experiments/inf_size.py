"""The size of each posterior for the whole ImageNet ResNet-18, fitted on a few street frames."""

from __future__ import annotations

import cv2
import torch
from common import Results, load_clip, parser
from torch import Tensor, nn

from dbnn_ros.io.model import pack_posterior
from dbnn_ros.learning.training.imagenet import load_imagenet_encoder
from dbnn_ros.model.networks.resnet import ResNetSegmenter, _Encoder
from dbnn_ros.posterior.curvature import CurvatureFit
from dbnn_ros.posterior.layers import find_layers
from dbnn_ros.posterior.sources import Inf
from dbnn_ros.posterior.sparse import sparsify


class ResNet18(nn.Module):
    """The default network's encoder, with the fourth stage and the classifier put back."""

    imagenet_weights = ResNetSegmenter.imagenet_weights

    def __init__(self) -> None:
        super().__init__()
        self.encoder = _Encoder(64)
        self.encoder.layer4, self.encoder.fc = _Encoder._stage(256, 512, 2), nn.Linear(512, 1000)

    def forward(self, image: Tensor) -> Tensor:
        stage, classifier = self.encoder.get_submodule("layer4"), self.encoder.get_submodule("fc")
        return classifier(stage(self.encoder(image)[2]).mean((2, 3)))


def main() -> None:
    arguments = parser(__doc__).parse_args()
    network = ResNet18().eval()
    load_imagenet_encoder(network)
    frames = [cv2.resize(rgb, (224, 224)) for rgb, _ in load_clip(arguments.data / "camvid/train")[::24]]
    inputs = [(torch.from_numpy(rgb).permute(2, 0, 1)[None] / 255 - 0.45) / 0.225 for rgb in frames]
    fit = CurvatureFit(network, find_layers(network, inputs[0])[0], torch.Generator().manual_seed(0))
    curvatures = fit.run(inputs, inputs)
    weights = sum(c.efb.numel() for c in curvatures.values())
    factors = sum(c.in_basis.numel() + c.out_basis.numel() for c in curvatures.values())
    packed = pack_posterior(Inf(1, 1, {name: sparsify(c) for name, c in curvatures.items()})).values()
    sizes = {"Diagonal": 4 * weights, "KFAC": 4 * factors, "EFB": 4 * (factors + weights)}
    sizes["INF"] = 4 * sum(part.numel() for part in packed)
    sizes["INF as stored"] = sum(part.nbytes for part in packed)
    rows = {name: {"size": value / 2**20} for name, value in sizes.items()}
    Results(arguments.out).add("Posterior", rows, {"size": ("MiB", 1)})


if __name__ == "__main__":
    main()
