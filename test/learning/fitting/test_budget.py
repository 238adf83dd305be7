import json

import numpy as np
import pytest
from support import PLAIN, contents

from dbnn_ros import SourceError
from dbnn_ros.io.store import Bundle
from dbnn_ros.learning.fitting.budget import Budget


def test_the_budget_holds_on_new_stretches_where_the_plain_mean_would_not():
    rng, budget, falling = np.random.default_rng(0), Budget(10), np.linspace(1, 0, 50)
    losses = 100 * rng.beta(0.3, 1, (3000, 21, 1)) * falling
    with_margin = np.mean([drawn[-1, budget.choose(drawn[:-1])] for drawn in losses])
    without = np.mean([drawn[-1, np.argmax(drawn[:-1].mean(axis=0) <= 10)] for drawn in losses])
    assert 4 < with_margin <= 10 < without


@pytest.mark.parametrize(
    "budget, words",
    [
        (Budget(1), "at least 100 labelled stretches"),
        (Budget(3, 20), "no threshold"),
        (Budget(9, 2), "untrue"),
    ],
)
def test_what_the_data_cannot_support_is_refused(budget, words):
    with pytest.raises(SourceError, match=words):
        budget.choose(np.tile([5.0, 4.0], (10, 1)))


def test_calibration_meets_a_budget_and_says_what_it_costs(tmp_path, dbnn, bundle, folder):
    given, before = (
        ("calibrate", bundle, folder, *PLAIN, "--keep-scale", "--methods", "dbnn"),
        contents(bundle),
    )
    assert "too little" in dbnn(*given, "--missed-hazard", 1, fails=True)
    assert contents(bundle) == before
    said = dbnn(*given, "--rate", 0.5, "--missed-hazard", 0.2, "--worst-stretch", 2)
    assert "needs min_safety" in said and "It assumes" in said
    record = Bundle.open(bundle).manifest.provenance["budget"]
    dbnn(
        "evaluate",
        folder,
        "--bundle",
        bundle,
        *PLAIN,
        "--rate",
        0.5,
        "--out",
        tmp_path / "e",
        "--require",
        "missed_hazard<=0.2",
    )
    row = json.loads((tmp_path / "e/metrics.json").read_text())["methods"]["dbnn"]
    for name in ("missed_hazard", "false_alarm"):
        assert row[name] == pytest.approx(record[name][1], abs=0.01) and record[name][0] != record[name][1]
