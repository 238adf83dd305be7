"""Published ImageNet weights for a built-in encoder."""

from __future__ import annotations

from typing import Any

from safetensors.torch import load_file

from dbnn_ros.model.networks.build import load_weights
from dbnn_ros.util.errors import BundleError


def load_imagenet_encoder(network: Any) -> None:
    """Start a built-in network's encoder from published ImageNet weights."""
    try:
        from huggingface_hub import hf_hub_download

        state = load_file(hf_hub_download(network.imagenet_weights, "model.safetensors"))
    except Exception as error:  # The hub client raises many types.
        raise BundleError(
            f"cannot get the ImageNet weights {network.imagenet_weights} ({error}); they need "
            "a connection, or pass --from-scratch"
        ) from error
    own = network.encoder.state_dict()
    if any(state[key].shape != own[key].shape for key in own):
        raise BundleError("the ImageNet weights need --width 64; for another, pass --from-scratch")
    load_weights(network.encoder, {key: state[key] for key in own}, network.imagenet_weights)
