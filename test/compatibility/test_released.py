"""What was stored with releases 0.1.0 and 0.2.0, or written against them, keeps working."""

import json
import shutil

import numpy as np
import pytest
import surface
from support import ROOT

from dbnn_ros import Segmenter, SettingError
from dbnn_ros.io.model import load_model
from dbnn_ros.learning.training.trainer import Trainer
from dbnn_ros.posterior.sources import Inf
from dbnn_ros.ros.launch_arguments import arguments
from dbnn_ros.stream.flow import MotionEstimator

RELEASED = ROOT / "test/data/released"
PUBLIC = json.loads((RELEASED / "public.json").read_text())
PUBLIC_0_2 = json.loads((RELEASED / "0.2/public.json").read_text())
each_release = pytest.mark.parametrize("public", [PUBLIC, PUBLIC_0_2], ids=["0.1", "0.2"])
REMOVED_SETTINGS = ("burst_trunks", "predict_flow")
CHANGED_DEFAULTS = {"obstacle_height": 0.05}
"""Each has its step in docs/upgrading.md."""
REMOVED_KEYS = {f"settings/{name}" for name in REMOVED_SETTINGS} | {
    f"methods/dbnn/class_safety/sky{key}"
    for key in ("", "/false_alarm", "/objects", "/missed_hazard", "/missed_objects")
}
EPISTEMIC, HAZARD, MASK = map(surface.MAPS.index, ("epistemic", "hazard", "mask"))


def differences(found, expected, method):
    """Another processor's rounding may tip a pixel over a threshold, or move the flow a little.

    Those releases counted the flow's errors as epistemic. Where they did, its threshold acts otherwise now.
    """
    differs = np.abs(found - expected) > 0.01
    if method in ("dbnn", "du"):
        differs[:, [EPISTEMIC, HAZARD, MASK]] &= ~differs[:, [EPISTEMIC]]
    return differs


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the fixtures as the working folder."""
    folder = shutil.copytree(RELEASED, tmp_path / "released")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def flow_of_0_1(monkeypatch):
    """Release 0.1 did not start a frame's flow from the last one's."""
    monkeypatch.setattr(MotionEstimator, "_flow", lambda self, now, last: self._dense_flow(now, last))


@pytest.mark.parametrize("stage, method", [(s, m) for s, methods in surface.STAGES.items() for m in methods])
def test_a_bundle_gives_the_same_results(stage, method, flow_of_0_1):
    expected = np.load(RELEASED / "results.npz")[f"{stage}/{method}"]
    differs = differences(surface.results(RELEASED, stage, method, trust_contrast=0), expected, method)
    if method != "dnn":  # Where a method had only one sample, the release took the whole frame for unknown.
        alone = expected[:, surface.MAPS.index("support")].max(axis=(1, 2)) < 1.2
        differs[np.ix_(alone, [HAZARD, MASK])] = False
    assert differs.mean(axis=(0, 2, 3)).max() < 0.01


def test_the_default_flow_keeps_an_old_bundles_labels():
    index = surface.MAPS.index("labels")
    expected = np.load(RELEASED / "results.npz")["calibrated/dbnn"][:, index]
    assert (surface.results(RELEASED, "calibrated", "dbnn")[:, index] == expected).mean() > 0.98


@pytest.mark.parametrize(
    "stage, method", [(s, m) for s, methods in surface.STAGES_0_2.items() for m in methods]
)
def test_a_bundle_of_format_2_gives_the_same_results(stage, method):
    expected = np.load(RELEASED / "0.2/results.npz")[f"{stage}/{method}"]
    maps = surface.MAPS + (("novelty",) if "novelty" in stage else ())
    differs = differences(surface.results(RELEASED, stage, method, maps), expected, method)
    assert differs.mean(axis=(0, 2, 3)).max() < 0.01


@pytest.mark.parametrize("stage, digest", (PUBLIC["hashes"] | PUBLIC_0_2["hashes"]).items())
def test_a_bundle_keeps_its_hash(stage, digest):
    assert load_model(RELEASED / stage).bundle.digest == digest


def assert_same_metrics(folder, public):
    metrics = json.loads((folder / "scored/metrics.json").read_text())
    assert set(public["metrics"]) - REMOVED_KEYS <= surface.keys(metrics)
    scores = {key: metrics["methods"]["dbnn"][key] for key in public["fleet_scores"]}
    assert scores == pytest.approx(public["fleet_scores"], rel=0.005)


def test_an_evaluation_gives_the_keys_and_scores_of_0_1(stored, dbnn, flow_of_0_1):
    dbnn(*surface.EVALUATE, "--bundle", "calibrated", "--set", "trust_contrast=0")
    assert_same_metrics(stored, PUBLIC)


def test_an_evaluation_gives_the_keys_and_scores_of_0_2(stored, dbnn):
    dbnn(*surface.EVALUATE, "--bundle", "0.2/novelty", "--require", "missed_hazard<=100")
    assert_same_metrics(stored, PUBLIC_0_2)


def test_a_stored_weight_set_is_still_used_and_is_what_the_posterior_gives(monkeypatch):
    model = load_model(RELEASED / "sampled")
    posterior = model.weight_source()
    assert posterior.offsets and posterior.priors
    drawn = posterior.draw(model.network, 4, 0)
    monkeypatch.delattr(Inf, "sampler")
    for kept, fresh in zip(model.weight_set(4, 0), drawn, strict=True):
        for name, value in fresh.tensors.items():
            np.testing.assert_allclose(kept.tensors[name], value, atol=1e-4)


def test_a_training_checkpoint_resumes_as_the_same_run(stored, dbnn, monkeypatch):
    learn, losses = Trainer.learn, []
    monkeypatch.setattr(Trainer, "learn", lambda *given: losses.append(learn(*given)) or losses[-1])
    dbnn(*surface.TRAIN)
    assert losses == pytest.approx(PUBLIC["training_losses"][2:], rel=5e-4)
    assert load_model(stored / "trained").bundle.manifest.provenance["train"]["steps"] == 4


@each_release
def test_every_public_call_still_takes_its_arguments(public):
    now = surface.calls()
    # None stands for the preset's backend or else auto, which is what leaving the argument out always meant.
    load = now["Segmenter.load"]
    load[load.index(["backend", "KEYWORD_ONLY", "None"])][2] = "'auto'"
    for name, before in public["calls"].items():
        by_place = [parameter for parameter in before if parameter[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name][: len(by_place)] == by_place, name
        assert all(parameter in now[name] for parameter in before), name
        assert all(default for *rest, default in now[name] if [*rest, default] not in before), name


@each_release
def test_every_option_and_parameter_is_still_there(public):
    options = surface.options()
    for name, choices in public["options"].items():
        assert set(choices) <= set(options[name]), name
    before, now = dict(public["parameters"]), surface.parameters()
    assert all(
        values.items() <= now["presets"][name].items() for name, values in before.pop("presets").items()
    )
    expected = {k: CHANGED_DEFAULTS.get(k, v) for k, v in before.items() if k not in REMOVED_SETTINGS}
    assert expected == {name: now[name] for name in expected}


@pytest.mark.parametrize("name", REMOVED_SETTINGS)
def test_a_removed_setting_is_an_unknown_one(name):
    with pytest.raises(SettingError, match=f"there is no setting '{name}'"):
        Segmenter.load(RELEASED / "calibrated", **{name: 1})


@each_release
def test_every_launch_argument_is_still_there(public):
    for name, defaults in public["launch"].items():
        assert defaults.items() <= {key: default for key, (default, _) in arguments(name).items()}.items()


@each_release
def test_every_topic_service_and_status_key_is_still_there(frames, public):
    pytest.importorskip("rclpy")
    from rig import rig

    from dbnn_ros.ros.messages import is_installed

    expected = {entry for entry in public["interfaces"] if is_installed(entry.split()[-1])}
    with rig() as r:
        assert set(public["status"]) <= set(r.send(r.camera(), r.frame(frames[0])))
        assert set(public["model_info"]) - REMOVED_KEYS <= surface.keys(r.model_info())
        r.wait(lambda: expected <= surface.interfaces(r))
