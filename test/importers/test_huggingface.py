"""Hugging Face families, each with what its processor really does."""

import json

import pytest
import torch
from outside_models import briefly_trained
from PIL import Image

from dbnn_ros import Segmenter, import_model
from dbnn_ros.io.model import load_model
from dbnn_ros.util.classes import CAMVID

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(
    not transformers.is_torch_available(), reason="transformers needs a newer torch"
)

ENCODER = {
    "hidden_size": 16,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "image_size": 64,
}
FAMILIES = {
    "Segformer": {"hidden_sizes": [8, 16, 20, 32], "depths": [1] * 4, "decoder_hidden_size": 16},
    "MobileNetV2": {"depth_multiplier": 0.25, "output_stride": 16, "finegrained_output": False},
    "MobileViT": {
        "hidden_sizes": [8, 8, 8],
        "neck_hidden_sizes": [8] * 7,
        "aspp_out_channels": 8,
        "output_stride": 16,
    },
    "Beit": ENCODER | {"out_indices": [1, 2, 3, 4], "add_fpn": True, "auxiliary_channels": 8},
    "DPT": ENCODER
    | {"backbone_out_indices": [0, 1, 2, 3], "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8},
}


def made(family):
    config = getattr(transformers, f"{family}Config")(
        id2label=dict(enumerate(CAMVID.names)), **FAMILIES[family]
    )
    return getattr(transformers, f"{family}ForSemanticSegmentation")(config).eval()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_bundle_prepares_a_picture_as_the_processor_does(tmp_path, frames, family):
    model, rgb = made(family), frames[0][16:80, 32:96].copy()
    model.save_pretrained(tmp_path / "hf")
    cropping = family.startswith("Mobile")
    side = {"height": 64, "width": 64}
    processing = {"size": {"shortest_edge": 64}, "crop_size": side} if cropping else {"size": side}
    (tmp_path / "hf/preprocessor_config.json").write_text(json.dumps(processing))
    loaded = load_model(import_model(tmp_path / "hf", tmp_path / "b"))
    name = f"{family}ImageProcessor"
    processor = (getattr(transformers, f"{name}Pil", None) or getattr(transformers, name))(**processing)
    theirs = processor(images=Image.fromarray(rgb), return_tensors="pt")["pixel_values"]
    torch.testing.assert_close(loaded.network.wiring.feed(loaded.to_input(rgb)), theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        loaded.network(loaded.to_input(rgb)), model(theirs).logits, atol=1e-3, rtol=1e-3
    )
    assert loaded.bundle.manifest.classes == CAMVID


def test_a_transformer_is_fitted_and_runs(tmp_path, dbnn, drive, folder):
    briefly_trained(made("Segformer"), drive, 4).save_pretrained(tmp_path / "hf")
    processing = {"size": {"height": 96, "width": 128}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (tmp_path / "hf/preprocessor_config.json").write_text(json.dumps(processing))
    assert "128x96 RGB, mean 0.5 0.5 0.5, std 0.25" in dbnn(
        "import", tmp_path / "hf", "--out", tmp_path / "b"
    )
    dbnn("fit", tmp_path / "b", folder, "--frames", 4, "--rank", 16, "--novelty-steps", 2)
    p = Segmenter.load(tmp_path / "b", samples=4).step(drive[0][0])
    assert p.state == "ok" and p.epistemic.mean() > 1e-4 and p.novelty.std() > 0
