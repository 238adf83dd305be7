"""The published DINOv2 weights that the ``large`` and ``indoor`` models, and learnt ones, stand on."""

from __future__ import annotations

import logging
import os
from pathlib import Path

import safetensors.torch
from torch import Tensor

from dbnn_ros.io.store import Bundle, checksum
from dbnn_ros.model.networks.dinov2 import from_published
from dbnn_ros.util.errors import BundleError

BACKBONE = "backbone"
"""The role of the file in which a bundle may carry its own copy."""
REPOSITORY, FILE = "facebook/dinov2-small", "model.safetensors"
FOLDER_VARIABLE = "DBNN_BACKBONE"
_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"

_log = logging.getLogger(__name__)


def backbone_weights(bundle: Bundle | None = None) -> dict[str, Tensor]:
    """The bundle's own copy if it has one, else the published file."""
    if bundle and BACKBONE in bundle.manifest.files:
        return bundle.read(BACKBONE)
    return from_published(safetensors.torch.load_file(fetch_backbone()))


def standalone_copy(bundle: Bundle, out: Path) -> Bundle:
    """A copy that can be changed, and that needs no download: it carries its backbone."""
    tensors = {role: bundle.read(role) for role in bundle.manifest.files}
    if bundle.manifest.has_dinov2:
        tensors[BACKBONE] = backbone_weights(bundle)
    return Bundle.write(out, bundle.manifest, **tensors)


def fetch_backbone() -> Path:
    """The checked file: from the folder that the user names, the hub's cache, or the hub."""
    folder = os.environ.get(FOLDER_VARIABLE)
    file = Path(folder).expanduser() / FILE if folder else _from_hub()
    if not file.is_file():
        raise BundleError(
            f"{FOLDER_VARIABLE} must name a folder with {REPOSITORY}'s {FILE}; {file} is missing"
        )
    if checksum(file) != _SHA256:
        raise BundleError(
            f"{file} is not {REPOSITORY}'s {FILE}: its checksum differs; delete it and try again"
        )
    return file


def _from_hub() -> Path:
    import huggingface_hub as hub  # It is slow to import, and most models need no backbone.

    if isinstance(cached := hub.try_to_load_from_cache(REPOSITORY, FILE, revision=_REVISION), str):
        return Path(cached)
    try:
        # The download retries for a long time, so one plain request first shows whether the hub answers.
        hub.get_hf_file_metadata(hub.hf_hub_url(REPOSITORY, FILE, revision=_REVISION), timeout=5)
        _log.info(f"downloading the backbone {REPOSITORY} (88 MB), once")
        return Path(hub.hf_hub_download(REPOSITORY, FILE, revision=_REVISION))
    except Exception as error:  # The hub's client raises many types.
        raise BundleError(
            f"this model needs the backbone {REPOSITORY}, which is not in the cache, and the Hugging Face "
            f"hub cannot be reached ({str(error).partition(chr(10))[0]}). Run 'dbnn fetch' with a "
            f"connection, carry over a bundle made with 'dbnn copy', or set {FOLDER_VARIABLE} to a folder "
            f"with its {FILE}"
        ) from error
