import numpy as np
import pytest
from support import contents, write_folder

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

    learn, steps = Trainer._learn, []

    def interrupted(self, examples):
        steps.append(1)
        if len(steps) == 4:
            raise OSError("the power went")
        return learn(self, examples)

    monkeypatch.setattr(Trainer, "_learn", interrupted)
    dbnn(*command, tmp_path / "resumed", fails=True)
    assert "other settings" in dbnn(*command, tmp_path / "resumed", "--seed", 1, fails=True)
    dbnn(*command, tmp_path / "resumed")
    assert len(steps) == 4 + 4
    assert contents(tmp_path / "resumed") == contents(tmp_path / "whole")
