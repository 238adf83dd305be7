import numpy as np
import pytest
import torch
from support import TINY, contents, write_folder

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.opening import open_source
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.training.examples import Examples
from dbnn_ros.learning.training.losses import allowed_classes, distillation_loss, segmentation_loss
from dbnn_ros.learning.training.recipe import Recipe
from dbnn_ros.learning.training.teacher import model_labelled
from dbnn_ros.learning.training.trainer import Trainer
from dbnn_ros.learning.training.views import TaughtViews
from dbnn_ros.model.networks.input import InputSpec
from dbnn_ros.util.classes import ANOMALY, CAMVID


@pytest.mark.parametrize("architecture", ["resnet18", "unet"])
def test_training_on_your_own_classes_resumes_exactly(
    tmp_path, dbnn, drive, monkeypatch, capsys, architecture
):
    folder = write_folder(tmp_path / "d", [(rgb, np.uint8(truth == 3)) for rgb, truth in drive])
    (tmp_path / "classes.txt").write_text("rest\nfloor\n")
    command = ["train", folder, "--classes", tmp_path / "classes.txt", "--architecture", architecture]
    command += ["--from-scratch", "--width", 4, "--size", "128x96", "--crop", 64, "--device", "cpu"]
    command += ["--steps", 6, "--check-every", 2, "--out"]
    assert "0 rest, 1 floor" in dbnn(*command, tmp_path / "whole")

    learn, steps = Trainer.learn, []

    def interrupted(self, examples):
        steps.append(1)
        if len(steps) == 4:
            raise OSError("the power went")
        return learn(self, examples)

    monkeypatch.setattr(Trainer, "learn", interrupted)
    dbnn(*command, tmp_path / "resumed", fails=True)
    assert "other settings (seed 0)" in dbnn(*command, tmp_path / "resumed", "--seed", 1, fails=True)
    dbnn(*command, tmp_path / "resumed")
    assert len(steps) == 4 + 4
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


def test_a_teacher_labels_more_frames_and_training_goes_on_from_a_bundle(
    tmp_path, dbnn, drive, folder, backbone, monkeypatch
):
    labelled = []
    monkeypatch.setattr(
        "dbnn_ros.learning.training.teacher.model_labelled",
        lambda *given: labelled.append(model_labelled(*given)) or labelled[-1],
    )
    command = [
        "train",
        folder,
        "--from-scratch",
        "--width",
        4,
        "--size",
        "128x96",
        "--crop",
        64,
        "--steps",
        1,
    ]
    dbnn(*command, "--out", tmp_path / "first")
    more = [
        "--start-from",
        tmp_path / "first",
        "--learning-rate",
        1e-6,
        "--seed",
        1,
        "--out",
        tmp_path / "second",
    ]
    assert "need a --teacher" in dbnn(*command, *more, "--unlabelled", folder, fails=True)
    dbnn(
        *command,
        *more,
        "--teacher",
        "--unlabelled",
        write_folder(tmp_path / "more", drive[-1:], labels=False),
    )
    labels = next(iter(labelled[-1][0])).labels()
    assert (labels != 255).mean() > 0.5 and (labels == drive[-1][1])[labels != 255].mean() > 0.85
    first, second = (Bundle.open(tmp_path / name).read("weights") for name in ("first", "second"))
    assert first.keys() == second.keys(), "the side heads are thrown away"
    torch.testing.assert_close(first["classifier.weight"], second["classifier.weight"], atol=1e-4, rtol=0)


def test_a_bundle_teaches_what_the_labels_leave_void(tmp_path, dbnn, drive, backbone):
    """Only the road is labelled, so whatever the student knows of the sky comes from its teacher."""
    roads = [(rgb, np.where(truth == 3, truth, np.uint8(255))) for rgb, truth in drive[:4]]
    command = ["train", write_folder(tmp_path / "roads", roads), "--from-scratch", "--augment", "street"]
    command += ["--width", 8, "--size", "168x126", "--crop", 112]
    command += ["--steps", 60, "--batch", 4, "--learning-rate", 0.02]
    dbnn(*command, "--out", tmp_path / "alone")
    dbnn(*command, "--teacher", "large", "--views", 24, "--out", tmp_path / "taught")

    def sky_found(name):
        rgb, truth = drive[-1]
        labels = Segmenter.load(tmp_path / name, method="dnn", backend="torch").step(rgb).labels
        return (labels[truth == 0] == 0).mean()

    assert sky_found("alone") < 0.05 and sky_found("taught") > 0.6
    teacher = Bundle.open("large").manifest.files["weights"]["sha256"]
    assert teacher.startswith(Bundle.open(tmp_path / "taught").manifest.provenance["train"]["teacher"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--teacher", "large", "--views", 4, "--augment", "light"], "--augment strong or street"),
        (["--teacher", "default", "--views", 4], "cannot teach"),
        (["--teacher", "indoor", "--views", 4], "only its own classes: other, floor"),
        (["--views", 4], "--views also with --teacher"),
    ],
)
def test_a_bundle_that_cannot_teach_is_refused_with_the_cause(tmp_path, dbnn, folder, arguments, cause):
    assert cause in dbnn("train", folder, *arguments, "--out", tmp_path / "out", fails=True)


def test_a_teacher_has_no_say_on_debris_that_it_never_saw(folder):
    frames = list(open_source(str(folder), SourceOptions(classes=CAMVID)))
    examples = Examples(frames, len(CAMVID), InputSpec(128, 96))
    recipe = Recipe(size=(128, 96), crop=96, augment="street", views=1, batch=1)
    views = TaughtViews(examples, lambda images: {"answers": images}, recipe, torch.device("cpu"))
    batches = [views.batch(np.random.default_rng(seed), recipe) for seed in range(30)]
    whole = [batch for batch in batches if batch.images.size(3) == 96]
    assert 5 < len(whole) < 28, "the others are squeezed"
    assert all(batch.images.shape[2:] == batch.labels.shape[1:] for batch in batches)
    assert all((batch.labels[~batch.taught] == ANOMALY).all() for batch in whole)
    assert len({int(batch.taught.sum()) for batch in whole}) > 3, "each draw has new debris"
    as_cached = {int((batch.labels[batch.taught] == ANOMALY).sum()) for batch in whole}
    assert len(as_cached) == 1, "and none is left on the stored crop"

    logits, taught = torch.zeros(1, 3, 4, 4, requires_grad=True), torch.ones(1, 16, 16, dtype=torch.bool)
    taught[:, :4, :4] = False
    answers = torch.tensor([5.0, 0, 0, -5]).view(1, 4, 1, 1)
    distillation_loss(logits[:, :3], logits[:, :1], answers, taught).backward()
    assert torch.equal(logits.grad[0, 1] != 0, taught[0, ::4, ::4])


def test_a_label_may_stand_for_a_set_of_classes():
    logits = torch.tensor([0.5, 0.3, 0.2]).log()[None, :, None, None].expand(1, 3, 4, 4)
    allowed = allowed_classes([(0,), (1,), (2,), (1, 2)], 3, safe=())
    assert float(segmentation_loss(logits, torch.full((1, 4, 4), 3), allowed)) == pytest.approx(np.log(2))


def test_calling_an_unsafe_class_safe_costs_more_than_another_mistake():
    allowed, truth = allowed_classes([(0,), (1,), (2,)], 3, safe=(0,)), torch.full((1, 30, 30), 2)
    as_safe, as_other = (
        float(segmentation_loss(5 * torch.eye(3)[n][None, :, None, None].expand(1, 3, 4, 4), truth, allowed))
        for n in (0, 1)
    )
    assert as_safe > as_other + 1


def test_a_mix_gives_each_source_its_share_and_its_own_labels(tmp_path, dbnn, drive, monkeypatch):
    write_folder(tmp_path / "fine", drive[:9])
    write_folder(
        tmp_path / "lanes", [(rgb, np.where(truth == 3, 3, 19).astype("u1")) for rgb, truth in drive[:3]]
    )
    mix = tmp_path / "mix.yaml"
    mix.write_text("- {source: fine}\n- {source: lanes, share: 75%, map: {19: not road}}\n")
    crop, seen = Examples.crop, []
    monkeypatch.setattr(Examples, "crop", lambda *given: seen.append(crop(*given)) or seen[-1])
    command = ["train", "--mix", mix, "--from-scratch", "--width", 4, "--size", "128x96", "--crop", 96]
    command += ["--augment", "light", "--safe-classes", "road", "--steps", 3, "--batch", 40, "--out"]
    dbnn(*command, tmp_path / "b")
    manifest = Bundle.open(tmp_path / "b").manifest
    assert manifest.provenance["train"]["sets"] == [[0, 1, 2, *range(4, 11)]] and manifest.safe_classes == (
        "road",
    )
    # Two crops in five are aimed at a class, and most classes are only in the fine labels.
    assert 0.35 < np.mean([(example.labels == 11).any() for example in seen]) < 0.7
    for text, words in [
        ("- {source: fine, shares: 3}", "did you mean 'share'"),
        ("- {source: fine, share: 100}\n- {source: fine}", "leaves nothing"),
        ("- {source: lanes}", "has the id 19"),
        ("source: fine", "must be a list"),
    ]:
        mix.write_text(text)
        assert words in dbnn(*command, tmp_path / "c", fails=True)


def test_training_goes_on_from_a_bundle_with_other_classes(tmp_path, dbnn, drive):
    folder = write_folder(tmp_path / "d", [(rgb, np.uint8(truth == 3)) for rgb, truth in drive])
    (tmp_path / "classes.txt").write_text("rest\nfloor\n")
    start = Bundle.open(TINY)
    command = [
        "train",
        folder,
        "--classes",
        tmp_path / "classes.txt",
        "--start-from",
        TINY,
        "--size",
        "128x96",
    ]
    command += ["--width", start.manifest.network["options"]["width"], "--steps", 1, "--learning-rate", 1e-6]
    dbnn(*command, "--out", tmp_path / "b")
    before, after = start.read("weights"), Bundle.open(tmp_path / "b").read("weights")
    assert len(after["classifier.bias"]) == 2
    torch.testing.assert_close(after["fuse4.0.weight"], before["fuse4.0.weight"], atol=1e-4, rtol=0)
