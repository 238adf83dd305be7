import json

from support import QUICK


def test_bench_reports_every_contender_and_stage(tmp_path, dbnn):
    options = ("--only", "contenders", "--frames", 2, "--sizes", "160x120", "--out", tmp_path / "b.json")
    dbnn("bench", *options, *QUICK)
    rows = json.loads((tmp_path / "b.json").read_text())["sizes"]["160x120"]
    passes = {"plain PyTorch": 1, "dbnn (torch)": 1, "dnn (torch)": 1, "mu (torch)": 8, "accurate": 4}
    assert {name: rows[name]["passes"] for name in passes} == passes
    ours = rows["dbnn (torch)"]
    assert all(ours[f"{stage}_ms"] > 0 for stage in ("network", "stream", "outputs", "mean"))
    assert json.loads((tmp_path / "b.json").read_text())["geometry"]["camera and depth"]["geometry_ms"] > 0
