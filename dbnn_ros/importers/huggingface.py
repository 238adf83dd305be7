"""Reads a Hugging Face semantic segmentation model, by name or from a folder."""

from __future__ import annotations

import json
import logging
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from dbnn_ros.bundle.manifest import parse_input
from dbnn_ros.errors import BundleError
from dbnn_ros.files.text import read_text
from dbnn_ros.networks.build import import_transformers
from dbnn_ros.networks.input import InputSpec

_log = logging.getLogger(__name__)


class HubModel(NamedTuple):
    model: nn.Module
    network: dict[str, Any]
    names: list[str]
    input: InputSpec


def read_huggingface(name: str) -> HubModel:
    if not Path(name).is_dir() and (name.count("/") > 1 or name.startswith(("/", ".", "~"))):
        raise BundleError(f"the folder {name} does not exist")
    transformers = import_transformers()
    try:
        model, loading = transformers.AutoModelForSemanticSegmentation.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
        file = transformers.utils.cached_file(
            name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
        )
        processing = json.loads(read_text(Path(file))) if file else None
    except Exception as error:  # The hub, the loaders and the model classes each have their own.
        cause = str(error).strip().partition("\n")[0]
        raise BundleError(
            f"cannot load '{name}' as a Hugging Face semantic segmentation model: {cause}"
        ) from error
    if missing := sorted(loading["missing_keys"]):
        raise BundleError(
            f"{name} lacks {len(missing)} trained tensors, such as {missing[0]}; is it only a backbone?"
        )
    if processing is None:
        _log.warning(f"{name} has no preprocessor_config.json; assuming ImageNet's mean and deviation")
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    names = [str(model.config.id2label[index]).strip() for index in range(model.config.num_labels)]
    uses = Counter(label.lower() for label in names)
    names = [label if uses[label.lower()] == 1 else f"{label}_{index}" for index, label in enumerate(names)]
    return HubModel(model, {"kind": "huggingface", "config": config}, names, _input_spec(processing or {}))


def _input_spec(processing: dict[str, Any]) -> InputSpec:
    default = InputSpec()
    if processing.get("do_flip_channel_order"):
        raise BundleError("this model takes BGR; wrap it in a factory whose module flips the channels")
    size = processing.get("crop_size") if processing.get("do_center_crop") else processing.get("size")
    if isinstance(size, dict):
        side = size.get("shortest_edge")
        size = (size.get("width", side), size.get("height", side))
    width, height = (size, size) if isinstance(size, int) else size or default.size
    mean, std = (processing.get("image_mean") or default.mean, processing.get("image_std") or default.std)
    if not processing.get("do_normalize", True):
        mean, std = (0.0,) * 3, (1.0,) * 3
    # Their pixels are bytes times this factor, and ours bytes over 255.
    unit = 255 * processing.get("rescale_factor", 1 / 255) if processing.get("do_rescale", True) else 255
    scaled = {"mean": [value / unit for value in mean], "std": [value / unit for value in std]}
    return parse_input({"width": width, "height": height, **scaled})
