"""The command that checks a GPU, on the simulated one: it passes a sound path, and fails each broken one."""

from itertools import count

import pytest
import torch
from simulated_device import simulated_device
from support import TINY

from dbnn_ros import Segmenter
from dbnn_ros.backends import devices
from dbnn_ros.bench import gpu as command
from dbnn_ros.stream.device_step import DeviceStep


@pytest.fixture
def check(gpu, frames, monkeypatch, capsys):
    """Runs the command on a short clip, and gives its status and what it printed."""
    monkeypatch.setattr(command, "rendered_drive", lambda *_: frames)
    monkeypatch.setattr(command, "benchmark", lambda *_: {"sizes": {}})
    for name, value in {"_RESETS": 2, "_CHECKED_FRAMES": 2, "_TIMED_SIZE": (256, 192), "WARM_UP": 1}.items():
        monkeypatch.setattr(command, name, value)

    def run(**cuda):
        with simulated_device():
            vars(torch.cuda).update(cuda)
            status = command.main(["--bundle", str(TINY), "--device", "auto", "--frames", "1"])
        return status, "".join(capsys.readouterr())

    return run


def refuse(*_, **__):
    raise RuntimeError("out of memory")


def test_a_sound_path_passes_every_check(check):
    status, said = check()
    assert status == 0 and "torch on meta" in said, said
    for words in ("a reset", "a new size", "a new y_size", "two cameras", "2 resets", "target of 2.5 ms"):
        assert words in said


def test_it_fails_if_a_recording_does(check):
    status, said = check(graph=refuse)
    assert status == 1 and "fell back from 'torch, step graph' to 'torch, eager'" in said


def test_it_fails_if_it_falls_back_to_the_cpu(check, monkeypatch):
    monkeypatch.setattr(devices, "_best_device", lambda: torch.device("cpu"))
    assert check() == (1, "error: there is no GPU that torch can use\n")


def test_it_fails_if_a_frame_does(check, monkeypatch):
    monkeypatch.setattr(DeviceStep, "finish", refuse)
    status, said = check()
    assert status == 1 and "out of memory" in said


def test_it_fails_if_a_reset_leaves_history(check, monkeypatch):
    monkeypatch.setattr(command, "METHODS", ())
    restart = Segmenter._restart_stream
    monkeypatch.setattr(Segmenter, "_restart_stream", lambda self: hasattr(self, "_method") or restart(self))
    status, said = check()
    assert status == 1 and "a reset is wrong" in said


def test_it_fails_if_memory_grows(check, monkeypatch):
    monkeypatch.setattr(command, "METHODS", ())
    monkeypatch.setattr(command, "check_changes", lambda *_: None)
    monkeypatch.setattr(command, "resident_mb", count(step=50).__next__)
    status, said = check()
    assert status == 1 and "100.0 MB on the host" in said
