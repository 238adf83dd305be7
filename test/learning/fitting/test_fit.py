import json
from dataclasses import replace

import numpy as np
import torch
from support import contents, write_folder

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.io.model import load_model
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.fitting.frames import spread_frames
from dbnn_ros.outputs.model_info import model_info
from dbnn_ros.posterior.recentre import shared_divergence
from dbnn_ros.posterior.scale import widened

NO_NOVELTY = ("--novelty-steps", 0)


def test_fit_reaches_its_divergence_and_lists_what_stays_deterministic(dbnn, imported, folder, frames):
    assert "a LayerNorm: norm" in dbnn("fit", imported, folder, *NO_NOVELTY, "--divergence", 0.02)
    manifest = Bundle.open(imported).manifest
    assert manifest.posterior.folds == (("model.stem.0", "model.stem.1"),)
    assert manifest.provenance["fit"]["layers"] == 4
    segmenter = Segmenter.load(imported, method="mu")
    assert 0.008 < segmenter.step(frames[5]).epistemic.mean() < 0.05
    assert json.loads(model_info(segmenter))["calibrated"] is False
    assert "not chosen: stem.0, mix.0" in dbnn("fit", imported, folder, *NO_NOVELTY, "--layers", "head,mix.1")
    before = contents(imported)
    assert "stem, mix, norm, head" in dbnn(
        "fit", imported, folder, *NO_NOVELTY, "--layers", "tail", fails=True
    )
    assert contents(imported) == before


def test_recentring_takes_out_the_shift_that_samples_share_at_any_width(dbnn, bundle, folder, frames):
    # The weights are stored ones: a network trained here would differ with the number of threads.
    shifts = []
    for options in (["--keep-mean"], []):
        dbnn("fit", bundle, folder, *NO_NOVELTY, "--divergence", 0.05, *options)
        model = load_model(bundle)
        samples, x = model.weight_set(40, seed=5), model.to_input(frames[5])
        shifts.append(float(shared_divergence(model.network, samples, x, {})))
    assert shifts[1] < 0.5 * shifts[0]
    wider = widened(model.weight_source(), 2)
    spec = replace(model.bundle.manifest.posterior, n=wider.n, tau=wider.tau)
    rescaled = Bundle.write(bundle, replace(model.bundle.manifest, posterior=spec))
    torch.testing.assert_close(load_model(rescaled).weight_source().offsets, wider.offsets)


def test_each_layer_keeps_its_own_prior_unless_one_is_shared(dbnn, imported, folder):
    dbnn("fit", imported, folder, *NO_NOVELTY, "--keep-mean")
    model = load_model(imported)
    posterior = model.weight_source()
    assert set(posterior.priors) == set(posterior.forms) and len(set(posterior.priors.values())) > 1
    tight = replace(posterior, priors={**posterior.priors, "model.head": 1e12})
    loose, held = (source.draw(model.network, 1, 0)[0].tensors for source in (posterior, tight))
    moved = {name for name in loose if not torch.equal(loose[name], held[name])}
    assert moved == {"model.head.weight", "model.head.bias"}
    dbnn("fit", imported, folder, *NO_NOVELTY, "--keep-mean", "--shared-prior")
    assert not load_model(imported).weight_source().priors


def test_fit_spreads_over_the_recording_and_leaves_out_covered_frames(tmp_path, drive, frames, imported):
    folder = write_folder(tmp_path / "d", [*drive[:3], (frames[0] * 0, None), *drive[4:10]], labels=False)
    assert np.array_equal(
        spread_frames(load_model(imported), [open_source(str(folder))], 4).every,
        [frames[i] for i in (0, 6, 9)],
    )


def test_mc_dropout_is_a_setting_of_the_bundle(dbnn, imported, folder, frames):
    assert "MC dropout" in dbnn("fit", imported, folder, "--novelty-steps", 3, "--posterior", "dropout")
    for method in ("dbnn", "mu"):
        first, second = (Segmenter.load(imported, method=method).step(frames[0]).epistemic for _ in range(2))
        assert first.mean() > 1e-3 and np.array_equal(first, second)


def test_a_fit_may_store_another_input_size(dbnn, bundle, imported, folder, frames):
    dbnn("fit", bundle, folder, *NO_NOVELTY, "--keep-mean", "--size", "192x64")
    segmenter = Segmenter.load(bundle, backend="torch", samples=4)
    assert segmenter.engine.size == (192, 64) and segmenter.step(frames[0]).mixture.logits.shape[1:] == (
        16,
        48,
    )
    assert "whole fit" in dbnn("fit", bundle, folder, "--novelty-only", "--size", "64x64", fails=True)
    assert "dbnn train" in dbnn("fit", imported, folder, "--size", "64x64", fails=True)
