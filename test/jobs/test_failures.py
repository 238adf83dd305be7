"""Failure never looks like success, and costs no data."""

import csv
import os
import resource
import signal
from contextlib import contextmanager

import pytest
from support import QUICK, bag_messages, contents, write_mcap

from dbnn_ros import BundleError, Segmenter
from dbnn_ros.images.pictures import encode
from dbnn_ros.io.lock import changing
from dbnn_ros.io.model import load_model

DNN = (*QUICK, "--method", "dnn")


@contextmanager
def files_limited_to(size):
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", ["x.mp4", "x.mcap", "folder"])
def test_a_write_that_finds_no_room_names_path_and_cause(tmp_path, dbnn, folder, name):
    with files_limited_to(40_000):
        said = dbnn("segment", folder, "--out", tmp_path / name, *DNN, fails=True)
    assert str(tmp_path / name) in said and "File too large" in said


def test_a_hard_link_to_the_source_is_no_place_for_results(tmp_path, dbnn, drive):
    source = write_mcap(tmp_path / "in.mcap", bag_messages(drive))
    os.link(source, tmp_path / "out.mcap")
    before = contents(tmp_path)
    assert "damage the source" in dbnn(
        "segment", source, "--out", tmp_path / "out.mcap", "--overwrite", fails=True
    )
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["segment", "evaluate"])
def test_a_bug_on_every_frame_fails_the_run_with_one_traceback(
    tmp_path, dbnn, folder, monkeypatch, caplog, command
):
    monkeypatch.setattr(Segmenter, "_judge", lambda *_: {}["our bug"])
    assert "every frame" in dbnn(command, folder, "--out", tmp_path / "o", *DNN, fails=True)
    assert caplog.text.count("Traceback") == 1


def test_any_file_name_works_and_stays_text_in_the_table(tmp_path, dbnn, frames):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    for name in (b"=1+1.png", b"\xe9t\xe9.png"):
        (folder / os.fsdecode(name)).write_bytes(encode(frames[0], ".png"))
    dbnn("segment", folder, "--out", tmp_path / "o", *DNN)
    rows = csv.DictReader((tmp_path / "o/frames.csv").read_text().splitlines())
    assert [row["name"][:5] for row in rows] == ["'=1+1", "\\udce"]
    dbnn("evaluate", folder, "--out", folder / "report", *DNN, "--export", 1)
    assert "caf" in (folder / "report/report.html").read_text()


def test_one_command_at_a_time_changes_a_bundle(dbnn, bundle, folder):
    before = contents(bundle)
    with changing(bundle):
        for command in (("fit", bundle, folder), ("calibrate", bundle, folder), ("sample", bundle)):
            assert "another dbnn command" in dbnn(*command, fails=True)
        assert "Posterior" in dbnn("info", bundle)
    assert contents(bundle) == before


def test_a_program_that_holds_an_outdated_bundle_cannot_undo_a_newer_fit(dbnn, bundle, folder):
    outdated = load_model(bundle)
    dbnn("fit", bundle, folder, "--frames", 3, "--novelty-steps", 0, "--keep-mean")
    after = contents(bundle)
    with pytest.raises(BundleError, match="changed while this ran"):
        outdated.bundle.write(bundle, outdated.bundle.manifest)
    assert contents(bundle) == after
