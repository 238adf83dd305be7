"""Checkpoints as trainers write them."""

import argparse
import pathlib

import numpy as np
import pytest
import torch
from outside_models import Net

from dbnn_ros import BundleError, import_model


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def imported(tmp_path, content, **options):
    torch.save(content, tmp_path / "w.ckpt")
    bundle = import_model(
        "outside_models:Net", tmp_path / "b", weights=tmp_path / "w.ckpt", overwrite=True, **options
    )
    return bundle.read("weights")["head.weight"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: {
            "state_dict": under("net.", s) | {"loss.weight": torch.ones(11)},
            "hyper_parameters": argparse.Namespace(lr=1),
        },
        lambda s: {"state_dict": under("module.segmenter._orig_mod.core.", s), "best": np.float64(0.7)},
        lambda s: {"meta": {"where": pathlib.Path("runs"), "palette": np.ones((3, 3))}, "state_dict": s},
        lambda s: {"model": {name.replace(".", "._orig_mod.", 1): value for name, value in s.items()}},
        lambda s: {"optimizer": {"state": {0: {"exp_avg": torch.ones(2)}}}, "generator": s},
    ],
)
def test_the_weights_are_found(tmp_path, wrap):
    state = Net().state_dict()
    assert torch.equal(imported(tmp_path, wrap(state)), state["head.weight"])


def test_averaged_weights_are_named_and_can_be_chosen(tmp_path, caplog):
    plain, averaged = Net().state_dict(), Net().state_dict()
    content = {"state_dict": under("model.", plain) | under("ema.module.", averaged)}
    assert torch.equal(imported(tmp_path, content), plain["head.weight"])
    assert "state_dict.ema" in caplog.text and "left out" in caplog.text
    assert torch.equal(imported(tmp_path, content, weights_key="ema"), averaged["head.weight"])
    with pytest.raises(BundleError, match="teacher, student. Choose one"):
        imported(tmp_path, {"teacher": plain, "student": averaged})


def test_no_weight_keeps_its_initial_value(tmp_path):
    state = Net().state_dict()
    del state["norm.bias"]
    with pytest.raises(BundleError, match="missing.*norm.bias"):
        imported(tmp_path, {"state_dict": under("net.", state)})


def test_nothing_in_a_checkpoint_is_run(tmp_path):
    class Writes:
        def __reduce__(self):
            return np.save, (str(tmp_path / "ran.npy"), [1])

    state = Net().state_dict()
    assert torch.equal(imported(tmp_path, {"state_dict": state, "callback": Writes()}), state["head.weight"])
    assert not (tmp_path / "ran.npy").exists()
