import math
import random

import pytest
import torch

from dbnn_ros.posterior.weight_index import WeightIndex
from dbnn_ros.stream.histogram import Histogram, OchParameters
from dbnn_ros.stream.paper import PaperDbnn
from dbnn_ros.stream.search import ExactSearch, HashedSearch, Key


def literal_update(och, x, count, k, lam, phi, rng):
    """Algorithm 1 line by line on [vector, count] lists; returns n*/N."""

    def sigmoid(value):
        return 1 / (1 + math.exp(-value))

    if not och:
        och.append([x, count])
        return 1.0
    nearest = min(reversed(och), key=lambda item: math.dist(item[0], x))
    nearest[1] += count
    total = sum(n for _, n in och)
    gamma = math.exp(-lam / total)
    if rng.random() < sigmoid(nearest[1] / total - 1 / k + phi):
        och.append([x, (1 - gamma) * nearest[1]])
        nearest[1] *= gamma
    for item in och:
        item[1] *= gamma
    decayed = sum(n for _, n in och)
    och[:] = [item for item in och if not rng.random() < sigmoid(1 / k - item[1] / decayed + phi) / k] or och[
        -1:
    ]
    return count / total


@pytest.mark.parametrize("gain", [1.0, 0.8, 0.4])
@pytest.mark.parametrize("seed", range(3))
def test_histogram_follows_algorithm_1(gain, seed):
    phi = math.inf if gain == 1 else math.log(gain / (1 - gain))
    histogram = Histogram(OchParameters(20, 1.3, gain, keep_newest=False), random.Random(seed))
    reference, rng = [], random.Random(seed)
    for x in torch.randn(150, 3, generator=torch.Generator().manual_seed(seed), dtype=torch.float64):
        share = histogram.update(Key(x)).share
        assert share == pytest.approx(literal_update(reference, x.tolist(), 1.0, 20, 1.3, phi, rng))
        assert [item.key.vector.tolist() for item in histogram.codevectors] == [v for v, _ in reference]
        assert [item.count for item in histogram.codevectors] == pytest.approx([n for _, n in reference])


@pytest.mark.parametrize("seed", range(25))
def test_histogram_stays_bounded_and_never_empty(seed):
    rng = random.Random(seed)
    rules = OchParameters(
        rng.choice([1, 2, 10]), 10 ** rng.uniform(-4, 2), rng.choice([0.05, 0.5, 1]), seed % 2 == 0
    )
    histogram = Histogram(rules, rng)
    for _ in range(600):
        key = Key(torch.tensor([float(rng.randrange(4))]))
        gained = histogram.update(key).gained
        assert 1 <= len(histogram) <= 2 * rules.size
        assert all(0 <= item.count < math.inf for item in histogram.codevectors) and histogram.total > 0
        assert histogram.total < 15 * rules.size / rules.gain
        if gained and rules.keep_newest:
            assert histogram.codevectors[-1].key is key


def test_paper_dbnn_follows_algorithm_2():
    slopes = torch.tensor([[0.5], [1.0], [1.5]], dtype=torch.float64)
    dbnn = PaperDbnn(WeightIndex(3, slopes), OchParameters(20, 1.3, 0.7, keep_newest=False), seed=1)
    rng, phi = random.Random(1), math.log(0.7 / 0.3)
    och_z, och_y, table, calls = [], [], {}, []
    for step in range(80):
        x = 0.3 * step + math.sin(step)
        z = (x, slopes[rng.randrange(3)].item())
        alpha = literal_update(och_z, z, 1.0, 20, 1.3, phi, rng)
        if och_z[-1][0] is z:
            table[z] = z[0] * z[1]
        y = table[min(reversed(och_z), key=lambda item: abs(item[0][0] - x))[0]]
        literal_update(och_y, (y,), alpha, 20, 1.3, phi, rng)

        def forward(sample, x=x):
            calls.append(sample)
            return x * slopes[sample]

        members, weights = dbnn.step(torch.tensor([x], dtype=torch.float64), forward)
        expected = sum(v[0] * n for v, n in och_y) / sum(n for _, n in och_y)
        assert float(weights @ torch.stack(members)) == pytest.approx(expected)
    assert len(calls) == len(table) < 80


@pytest.mark.parametrize("search", [ExactSearch(), HashedSearch(10, seed=0)])
def test_ties_go_to_the_newest(search):
    keys = [Key(torch.ones(4)) for _ in range(5)]
    assert search.nearest(Key(torch.ones(4)), keys) == 4


def test_distance_includes_the_weight_sample_only_when_the_query_has_one():
    search = ExactSearch(torch.tensor([[0.0], [10.0]]))
    keys = [Key(torch.tensor([0.0]), 1), Key(torch.tensor([3.0]), 0)]
    assert search.nearest(Key(torch.tensor([0.0]), 0), keys) == 1
    assert search.nearest(Key(torch.tensor([0.0])), keys) == 0


def test_hashing_finds_near_neighbours_and_a_miss_falls_back():
    generator = torch.Generator().manual_seed(0)
    search = HashedSearch(16, 0, torch.randn(4, 4, generator=generator))
    keys = [Key(10 * torch.randn(64, generator=generator), index % 4) for index in range(16)]
    for trial in range(64):
        target = keys[trial % 16]
        query = Key(target.vector + 0.1 * torch.randn(64, generator=generator), target.sample)
        assert search.nearest(query, keys) == trial % 16
    assert 0 < search.misses < 48


def test_the_cycle_uses_every_sample_once_a_round_in_mirrored_pairs():
    cycle = WeightIndex(8).cycle(random.Random(3))
    first = [next(cycle) for _ in range(8)]
    assert sorted(first) == list(range(8)) != first
    assert all(a + 1 == b and a % 2 == 0 for a, b in zip(first[::2], first[1::2], strict=True))


def test_weights_follow_how_often_each_vector_is_seen():
    rng = random.Random(0)
    histogram, shares = Histogram(OchParameters(30, 1.3, 1.0), rng), []
    for _ in range(3000):
        histogram.update(Key(torch.tensor([float(rng.random() < 0.8)])))
        weighted = zip(histogram.codevectors, histogram.weights, strict=True)
        shares.append(sum(weight for item, weight in weighted if item.key.vector == 1))
    assert sum(shares) / len(shares) == pytest.approx(0.8, abs=0.05)
