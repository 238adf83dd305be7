import cv2
import numpy as np
import pytest
import torch
from support import SMALL, contents, write_folder

from dbnn_ros.bundle.store import Bundle
from dbnn_ros.classes import CAMVID
from dbnn_ros.networks.input import InputSpec
from dbnn_ros.recordings.opening import open_source
from dbnn_ros.recordings.options import SourceOptions
from dbnn_ros.training.augment import cropped, random_view
from dbnn_ros.training.examples import Example, Examples, _cropped_features
from dbnn_ros.training.teacher import Teacher
from dbnn_ros.training.trainer import Trainer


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
    assert "other settings" in dbnn(*command, tmp_path / "resumed", "--seed", 1, fails=True)
    dbnn(*command, tmp_path / "resumed")
    assert len(steps) == 4 + 4
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")


def test_a_teacher_labels_more_frames_and_training_goes_on_from_a_bundle(tmp_path, dbnn, drive, folder):
    transformers = pytest.importorskip("transformers")
    if not transformers.is_torch_available():
        pytest.skip("this transformers needs a newer torch")
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56
    )
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "teacher")
    examples = Examples(list(open_source(str(folder), SourceOptions(classes=CAMVID))), 11, InputSpec(*SMALL))
    teacher = Teacher(str(tmp_path / "teacher"), torch.device("cpu"), reduced=False)
    teacher.teach(examples, list(open_source(f"{folder}@0:1")), 11, seed=0)
    lesson = examples._unlabelled[0]
    taught = lesson.labels != 255
    assert taught.mean() > 0.5 and (lesson.labels == drive[0][1])[taught].mean() > 0.85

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
    dbnn(*command, *more, "--teacher", tmp_path / "teacher")
    first, second = (Bundle.open(tmp_path / name).read("weights") for name in ("first", "second"))
    assert first.keys() == second.keys(), "the side heads are thrown away"
    torch.testing.assert_close(first["classifier.weight"], second["classifier.weight"], atol=1e-4, rtol=0)


def test_a_teachers_features_stay_with_their_pixels_in_a_crop():
    rgb = np.dstack([*np.meshgrid(np.arange(128), np.arange(96)), np.zeros((96, 128))]).astype(np.uint8)
    example = Example(
        rgb, np.zeros((96, 128), np.uint8), cv2.resize(rgb, (32, 24), interpolation=cv2.INTER_AREA)
    )
    for seed in range(5):
        view = random_view(np.random.default_rng(seed), example.labels, 48, None, wide=True)
        pixels = cropped(rgb, example.labels, view, 48)[0][8::16, 8::16]
        np.testing.assert_allclose(_cropped_features(example, view, 48), pixels, atol=2.5)
