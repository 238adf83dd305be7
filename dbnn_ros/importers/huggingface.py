"""Reads a Hugging Face semantic segmentation model, by name or from a folder."""

from __future__ import annotations

import json
import logging
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dbnn_ros.importers.wiring import Origin
from dbnn_ros.io.manifest import parse_input
from dbnn_ros.model.networks.build import import_transformers
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.util.errors import BundleError
from dbnn_ros.util.text import read_text

_log = logging.getLogger(__name__)


def read_huggingface(name: str) -> Origin:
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
        processing = json.loads(read_text(Path(file))) if file else {}
        spec, channels = _measure(_processor(transformers, model.config.model_type, processing))
    except Exception as error:  # The hub, the loaders and the model classes each have their own.
        cause = str(error).strip().partition("\n")[0]
        raise BundleError(
            f"cannot load '{name}' as a Hugging Face semantic segmentation model: {cause}"
        ) from error
    if missing := sorted(loading["missing_keys"]):
        raise BundleError(
            f"{name} lacks {len(missing)} trained tensors, such as {missing[0]}; is it only a backbone?"
        )
    if not processing:
        _log.warning(f"{name} has no preprocessor_config.json; taking the defaults of its family's processor")
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    names = [str(model.config.id2label[index]).strip() for index in range(model.config.num_labels)]
    uses = Counter(label.lower() for label in names)
    names = [label if uses[label.lower()] == 1 else f"{label}_{index}" for index, label in enumerate(names)]
    network = {"kind": "huggingface", "config": config}
    return Origin(model.float().eval(), network, input=spec, channels=channels, names=names)


def _processor(transformers: Any, family: str, processing: dict[str, Any]) -> Any:
    """The form that runs on Pillow, since the other needs torchvision."""
    stated = processing.get("image_processor_type") or processing.get("feature_extractor_type") or ""
    usual = transformers.models.auto.image_processing_auto.IMAGE_PROCESSOR_MAPPING_NAMES.get(family, ())
    usual = usual.values() if isinstance(usual, dict) else usual
    names = [stated.replace("FeatureExtractor", "ImageProcessor"), *usual]
    for stem in (name.removesuffix("Fast").removesuffix("Pil") for name in names if name):
        if kind := getattr(transformers, f"{stem}Pil", None) or getattr(transformers, stem, None):
            return kind.from_dict(dict(processing))
    raise ValueError(f"transformers has no image processor for {family}")


def _measure(processor: Any) -> tuple[InputSpec, str]:
    """Show it plain colours, so that whatever it does is found: its class's defaults and any flip too."""

    def prepared(colour: tuple[int, int, int]) -> np.ndarray:
        picture = Image.new("RGB", (512, 512), colour)
        return np.asarray(processor(images=picture, return_tensors="np")["pixel_values"][0], float)

    black, white, red = (prepared(colour) for colour in ((0, 0, 0), (255, 255, 255), (255, 0, 0)))
    height, width = black.shape[1:]
    low, high, with_red = (planes[:, height // 2, width // 2] for planes in (black, white, red))
    flipped = np.argmax(np.abs(with_red - low)) == 2
    if flipped:
        low, high = low[::-1], high[::-1]
    mean, std = (values.round(7).tolist() for values in (0 - low / (high - low), 1 / (high - low)))
    spec = parse_input({"width": width, "height": height, "mean": mean, "std": std})
    return spec, "bgr" if flipped else "rgb"
