import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import QUICK, ROOT, bag_messages, contents, write_mcap

from dbnn_ros.evaluation.moments import PICTURED, Highest
from dbnn_ros.jobs.fleet import run_jobs


@pytest.fixture
def bags(tmp_path, drive):
    strange = [(255 - rgb[::-1], truth) for rgb, truth in drive[:4]]
    clips = {"a": drive[:5], "strange": strange, "c": drive[5:]}
    return [
        write_mcap(tmp_path / f"{name}.mcap", bag_messages(clip, range(9))) for name, clip in clips.items()
    ]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A real scheduler and two worker processes, on loopback."""
    distributed = pytest.importorskip("distributed")
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    shared = [
        "--scheduler-file",
        file,
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(
            [str(ROOT / "test"), str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]
        )
    }
    roles = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *role, *shared], env=environment, stderr=subprocess.DEVNULL
        )
        for role in roles
    ]
    try:
        with distributed.Client(scheduler_file=str(file), timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
            address = client.scheduler.address
        yield address
    finally:
        for process in processes:
            process.kill()
            process.wait()


def evaluate(dbnn, bags, out, *options, fails=False):
    arguments = ("--label-topic", "/truth", "--methods", "dbnn,dnn", "--threads", 1, "--out", out)
    said = dbnn("evaluate", *bags, *arguments, *QUICK, *options, fails=fails)
    return said, json.loads((out / "metrics.json").read_text())


def scores(metrics):
    return {method: row | {"throughput": None} for method, row in metrics["methods"].items()}


@pytest.mark.parametrize("where", ["workers", "cluster"])
def test_spread_out_equals_serial_and_a_corrupt_bag_is_reported(tmp_path, dbnn, bags, request, where):
    options = ("--workers", 2) if where == "workers" else ("--scheduler", request.getfixturevalue("cluster"))
    (tmp_path / "bad.mcap").write_text("junk")
    _, serial = evaluate(dbnn, bags, tmp_path / "serial")
    said, spread = evaluate(dbnn, [tmp_path / "bad.mcap", *bags], tmp_path / "spread", *options, fails=True)
    assert scores(spread) == scores(serial)
    assert "1 of 4 sources failed" in said and "bad.mcap" in (tmp_path / "spread/report.html").read_text()


def test_a_rerun_resumes_and_novel_frames_are_ranked_and_exported(tmp_path, dbnn, bags, drive):
    evaluate(dbnn, bags[:2], tmp_path / "e")
    finished = contents(tmp_path / "e/.finished")
    _, metrics = evaluate(dbnn, bags, tmp_path / "e", "--export", 1)
    assert finished.items() < contents(tmp_path / "e/.finished").items(), "timings would differ if run again"
    assert metrics["sources"][0]["source"] == metrics["moments"][0]["source"] == str(bags[1])
    (exported,) = (tmp_path / "e/to_label/images").iterdir()
    assert np.array_equal(Image.open(exported), 255 - drive[metrics["moments"][0]["frame"]][0][::-1])

    write_mcap(bags[0], bag_messages(drive[:2], range(2)))
    assert evaluate(dbnn, bags, tmp_path / "e")[1]["methods"]["dnn"]["frames"] == 2 + 4 + 7


def test_the_results_of_another_release_are_computed_again(tmp_path, dbnn, bags, monkeypatch):
    evaluate(dbnn, bags[:1], tmp_path / "e")
    monkeypatch.setattr("dbnn_ros.jobs.jobs.__version__", "99")
    evaluate(dbnn, bags[:1], tmp_path / "e")
    assert len(contents(tmp_path / "e/.finished")) == 2


def test_moments_are_the_best_spaced_frames_and_the_first_have_pictures(frames):
    moments = Highest("epistemic", 100)
    levels = np.random.default_rng(0).random(300) / 1000
    for index, level in enumerate(levels):
        moments.offer(SimpleNamespace(index=index, name="", stamp=0), level, frames[0].copy)
    frames = [moment["frame"] for moment in moments.kept]
    assert len(frames) > PICTURED and frames[0] == levels.argmax() and np.diff(sorted(frames)).min() >= 10
    assert ["picture" in moment for moment in moments.kept] == [i < PICTURED for i in range(len(frames))]


def test_segmenting_many_bags_resumes(tmp_path, dbnn, bags):
    command = ("segment", *bags, "--topic", "/camera", "--out", tmp_path / "out", *QUICK)
    dbnn(*command)
    whole, stamp = contents(tmp_path / "out"), (tmp_path / "out/a.mcap").stat().st_mtime_ns
    (tmp_path / "out/c.mcap").unlink()
    dbnn(*command)
    assert contents(tmp_path / "out") == whole
    assert (tmp_path / "out/a.mcap").stat().st_mtime_ns == stamp


@dataclass
class Fatal:
    """A job whose worker is killed the first time that it runs."""

    source: str
    marker: Path | None = None

    def run(self):
        if self.marker and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.1)
        return {"done": self.source}


@pytest.mark.parametrize("where", ["workers", "cluster"])
def test_a_killed_worker_loses_nothing(tmp_path, request, where):
    options = {"workers": 2} if where == "workers" else {"scheduler": request.getfixturevalue("cluster")}
    jobs = [Fatal("a"), Fatal("b", tmp_path / "died"), Fatal("c")]
    assert run_jobs(jobs, None, **options) == [{"done": name} for name in "abc"]
    assert (tmp_path / "died").exists()


@dataclass
class Slow(Fatal):
    """The one named crash always takes its worker down, while the others are in hand."""

    def run(self):
        time.sleep(0.3 if self.source == "crash" else 1)
        if self.source == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return {"done": self.source}


def test_a_source_that_crashes_a_worker_with_several_threads_fails_alone(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("PYTHONPATH", f"{ROOT / 'test'}:{Path(__file__).parent}", prepend=":")
    place = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"allowed_failures": 0}}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **place) as cluster:
        good, bad = run_jobs([Slow("a"), Slow("crash")], None, scheduler=cluster.scheduler_address)
    assert good == {"done": "a"} and "died" in bad.error
