"""The weights of the network that finds covers on the lens, which serve every bundle."""

from functools import cache
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from dbnn_ros.health.soiling import soiling_network

SOILING_WEIGHTS = Path(__file__).parents[1] / "model/soiling.safetensors"


@cache
def load_soiling_network() -> nn.Module:
    with torch.random.fork_rng([]):
        network = soiling_network()
    network.load_state_dict(load_file(SOILING_WEIGHTS))
    return network.eval()
