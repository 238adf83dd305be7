"""The posterior against dense float64 matrices."""

import itertools

import pytest
import torch
from torch import nn

from dbnn_ros.model.networks.folding import find_folds, fold
from dbnn_ros.posterior.curvature import CurvatureFit, sampled_cross_entropy
from dbnn_ros.posterior.forward import run_sample
from dbnn_ros.posterior.layers import Layer, find_layers
from dbnn_ros.posterior.sampler import InfSampler, gram
from dbnn_ros.posterior.scale import evidence_tau, match_divergence, narrowed_early
from dbnn_ros.posterior.sources import Diagonal, Efb, Ensemble, Inf, Kfac, McDropout, coordinates
from dbnn_ros.posterior.sparse import select, sparsify

LAYERS = {
    "linear": lambda: nn.Linear(5, 4),
    "plain": lambda: nn.Conv2d(4, 3, 2, padding=1),
    "strided dilated": lambda: nn.Conv2d(4, 3, 2, stride=2, dilation=2, bias=False),
    "reflected": lambda: nn.Conv2d(4, 2, (3, 2), padding="same", padding_mode="reflect"),
    "grouped": lambda: nn.Conv2d(4, 6, 2, groups=2),
    "depthwise": lambda: nn.Conv2d(4, 4, 3, padding=1, groups=4),
}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def fixed_loss(output, _=None):
    return (output * torch.arange(output.numel()).view_as(output).sin()).sum()


class Case:
    def __init__(self, kind):
        torch.manual_seed(0)
        self.network = nn.Sequential(LAYERS[kind](), nn.LeakyReLU(0.3, inplace=True)).double()
        self.layer = Layer("0", self.network[0])
        self.inputs = list(torch.randn(40, 1, 4, 5, 5, dtype=torch.float64))
        self.fit = CurvatureFit(self.network, [self.layer], seeded(), fixed_loss)
        self.curvature = self.fit.run(self.inputs, self.inputs)["0"]
        rows = []
        for x in self.inputs:
            parts = torch.autograd.grad(fixed_loss(self.network(x)), list(self.network.parameters()))
            rows.append(torch.cat([part.reshape(len(part), -1) for part in parts], 1))
        self.gradients = torch.stack(rows).reshape(40, self.layer.shape[0], -1)
        self.fisher = torch.einsum("sgi,sgj->gij", self.gradients, self.gradients) / 40


@pytest.fixture(params=LAYERS, scope="module")
def case(request):
    return Case(request.param)


def kron(left, right):
    return torch.stack([torch.kron(a.contiguous(), b.contiguous()) for a, b in zip(left, right, strict=True)])


def dense(left, right, values):
    basis = kron(left, right)
    return basis @ torch.diag_embed(values.flatten(1)) @ basis.mT


def information(form):
    low_rank = dense(form.out_basis, form.in_basis, form.eigenvalues)
    return low_rank, low_rank + torch.diag_embed(form.correction.flatten(1))


def test_patches_and_kfac_factors(case):
    out_sum = in_sum = 0
    for x, expected in zip(case.inputs, case.gradients, strict=True):
        output = case.network[0](x)
        g = case.layer.positions(
            torch.autograd.grad(fixed_loss(nn.functional.leaky_relu(output, 0.3)), output)[0]
        )
        a = case.layer.patches(x, 10**6, seeded())
        torch.testing.assert_close((g.mT @ a).flatten(1), expected)
        out_sum, in_sum = out_sum + g.mT @ g / 40, in_sum + a.mT @ a / a.shape[1] / 40
    c = case.curvature
    torch.testing.assert_close(dense(c.out_basis, c.in_basis, c.kfac), kron(out_sum, in_sum))


def test_efb_eigenvalues_and_exact_diagonal(case):
    c = case.curvature
    basis = kron(c.out_basis, c.in_basis)
    torch.testing.assert_close(c.efb.flatten(1), (basis.mT @ case.fisher @ basis).diagonal(dim1=1, dim2=2))
    torch.testing.assert_close(c.diagonal.flatten(1), case.fisher.diagonal(dim1=1, dim2=2))


@pytest.mark.parametrize("budget", [1, 6, 1000])
@pytest.mark.parametrize("rule", ["exact", "clamp", "floor"])
def test_lemma_1(case, budget, rule):
    form, exact = sparsify(case.curvature, budget, rule), sparsify(case.curvature, budget, "exact")
    low_rank, full = information(form)
    gain = (case.fisher - low_rank).square().sum() - (case.fisher - full).square().sum()
    torch.testing.assert_close(gain, (form.correction * (2 * exact.correction - form.correction)).sum())
    torch.testing.assert_close(exact.correction.sum(), case.curvature.efb.sum() - form.eigenvalues.sum())
    if rule == "exact":
        torch.testing.assert_close(full.diagonal(dim1=1, dim2=2), case.fisher.diagonal(dim1=1, dim2=2))
    else:
        assert form.correction.min() >= 0
    if rule == "floor":
        c = case.curvature
        dropped = (dense(c.out_basis, c.in_basis, c.efb) - low_rank).diagonal(dim1=1, dim2=2)
        torch.testing.assert_close(form.correction.flatten(1), exact.correction.flatten(1).maximum(dropped))


@pytest.mark.parametrize("budget, n, tau", [(1, 10, 1.0), (6, 367, 0.1), (1000, 1e4, 1e-2)])
def test_the_sampler_has_exactly_the_posterior_covariance(case, budget, n, tau):
    form = sparsify(case.curvature, budget)
    sampler, shapes = InfSampler(form, n, tau), (form.correction.shape, form.eigenvalues.shape)
    sizes = [shape[1:].numel() for shape in shapes]
    columns = []
    for unit in torch.eye(sum(sizes), dtype=torch.float64):
        noises = [
            part.view(shape[1:]).expand(shape) for part, shape in zip(unit.split(sizes), shapes, strict=True)
        ]
        columns.append(sampler.transform(*noises).flatten(1))
    root = torch.stack(columns, dim=2)
    expected = torch.linalg.inv(n * information(form)[1] + tau * torch.eye(sizes[0], dtype=torch.float64))
    assert (root @ root.mT - expected).norm() < 1e-6 * expected.norm()


@pytest.mark.parametrize("m, r, n, c", [(6, 2, 30, 5), (30, 5, 6, 2), (40, 3, 4, 3), (3, 2, 80, 70)])
def test_gram_in_every_order(m, r, n, c):
    left, right, weights = (torch.randn(2, *s, generator=seeded()).double() for s in ((m, r), (n, c), (m, n)))
    basis = kron(left, right)
    expected = basis.mT @ (weights.flatten(1)[..., None] * basis)
    torch.testing.assert_close(gram(left, right, weights).reshape_as(expected), expected)


def test_selection_keeps_whole_rows_and_columns_within_the_budget():
    values = torch.tensor([[9.0, 0, 7], [0, 1, 0], [8, 0, 0]])
    assert [part.tolist() for part in select(values, 3)] == [[0, 2], [0]]
    assert [part.tolist() for part in select(values, 8)] == [[0, 2], [0, 2]]


def test_sampled_labels_give_the_gauss_newton_matrix():
    logits = torch.tensor([[[0.0, 2.0], [1.0, -1.0], [0.5, 0.0]]], requires_grad=True)
    generator = seeded()
    draws = [
        torch.autograd.grad(sampled_cross_entropy(logits, generator), logits)[0][0].T.flatten()
        for _ in range(3000)
    ]
    expected = torch.block_diag(*(torch.diag(p) - torch.outer(p, p) for p in logits[0].T.softmax(1)))
    torch.testing.assert_close(torch.stack(draws).T @ torch.stack(draws) / 3000, expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("kind", [Inf, Efb, Kfac, Diagonal])
def test_every_gaussian_source_has_its_moments_and_leaves_the_network(kind):
    case = Case("linear")
    c, before = case.curvature, case.layer.mean.clone()
    form = sparsify(c, 6)
    fisher = {
        Inf: information(form)[1],
        Efb: dense(c.out_basis, c.in_basis, c.efb),
        Kfac: dense(c.out_basis, c.in_basis, c.kfac),
        Diagonal: torch.diag_embed(c.diagonal.flatten(1)),
    }[kind][0]
    samples = kind(2.0, 3.0, {"0": form if kind is Inf else c}).draw(case.network, 6000, seed=0)
    rows = torch.stack([(case.layer.join(list(s.tensors.values())) - before).flatten() for s in samples])
    white = rows @ torch.linalg.cholesky(2 * fisher + 3 * torch.eye(24))
    torch.testing.assert_close(white.T @ white / 6000, torch.eye(24).double(), atol=0.09, rtol=0)
    torch.testing.assert_close(rows[0], -rows[1])
    assert torch.equal(case.layer.mean, before)
    torch.testing.assert_close(
        torch.pdist(coordinates(samples[:6])), torch.pdist(rows[:6]).float(), atol=1e-3, rtol=0
    )


def test_scale_meets_the_evidence_condition_and_the_divergence():
    case = Case("plain")
    tau = evidence_tau([case.layer], {"0": case.curvature}, 5.0)
    trace = (1 / (5 * case.curvature.efb + tau)).sum()
    assert tau == pytest.approx(float((51 - tau * trace) / case.layer.mean.square().sum()), rel=1e-3)
    posterior, reached = match_divergence(
        Efb(5.0, tau, {"0": case.curvature}), case.network, case.inputs, 0.01
    )
    assert reached == pytest.approx(0.01, rel=0.06)
    assert posterior.tau / posterior.n == pytest.approx(tau / 5)
    pairs = zip(posterior.draw(case.network, 80, seed=9), itertools.cycle(case.inputs))
    logs = [(case.network(x).log_softmax(1), run_sample(case.network, s, x).log_softmax(1)) for s, x in pairs]
    assert sum((p.exp() * (p - q)).sum(1).mean().item() for p, q in logs) / 80 == pytest.approx(
        0.01, rel=0.35
    )


@pytest.mark.parametrize("tau", [0.5, 3.0, 30.0, 1000.0])
def test_the_scale_is_found_where_the_divergence_grows_far_faster_than_its_square(tau):
    torch.manual_seed(0)
    network, inputs = nn.Sequential(nn.Linear(8, 8, False), nn.Linear(8, 3, False)), [torch.randn(50, 8)]
    with torch.no_grad():  # With both means near zero, the logits' noise is a product of two.
        for layer in network:
            layer.weight *= 0.05
    layers = find_layers(network, inputs[0], ("*",))[0]
    flat = CurvatureFit(network, layers, torch.Generator().manual_seed(0)).run(iter(inputs), iter(inputs))
    assert match_divergence(Diagonal(1e-6, tau, flat), network, inputs, 0.005)[1] == pytest.approx(
        0.005, 0.06
    )


def test_dropout_samples_are_fixed_and_an_ensemble_gives_its_members():
    members = [nn.Sequential(nn.Linear(4, 50), nn.Dropout(0.5)).eval() for _ in range(2)]
    x, (first, second) = torch.ones(1, 4), McDropout().draw(members[0], 2, seed=0)
    dropped = run_sample(members[0], first, x)
    assert torch.equal(dropped, run_sample(members[0], first, x))
    assert not torch.equal(dropped, run_sample(members[0], second, x))
    assert ((dropped == 0) | (dropped == 2 * members[0](x))).all()
    assert torch.equal(run_sample(members[0], Ensemble(members).draw(members[0], 30, 0)[1], x), members[1](x))


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.tied, self.twin, self.unused = (nn.Conv2d(3, 3, 1) for _ in range(5))
        self.twin.weight = self.tied.weight
        self.norm_a, self.norm_b = nn.BatchNorm2d(3), nn.BatchNorm2d(3)

    def forward(self, x):
        self.unused(x)
        y = self.b(self.norm_a(self.a(x)).relu_())
        return self.twin(self.tied(y + self.norm_b(y)))


def test_folding_and_layer_choice_leave_out_what_they_must():
    torch.manual_seed(0)
    network, x = Awkward(), torch.randn(2, 3, 4, 4)
    network(3 * x + 1)
    expected = network.eval()(x)
    folds = find_folds(network, x)
    assert folds == (("a", "norm_a"),)
    torch.testing.assert_close(fold(network, folds)(x), expected)
    layers, skipped = find_layers(network, x)
    assert [layer.name for layer in layers] == ["a", "b"]
    assert set(skipped) == {"tied", "twin", "unused", "norm_b"}
    assert find_layers(network, x, ["b"])[1]["a"] == "not chosen"


def test_layers_before_the_maps_are_coarse_get_a_narrower_prior():
    network = nn.Sequential(
        nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 4, 4, 4), nn.Conv2d(4, 4, 1), nn.Upsample(16), nn.Conv2d(4, 2, 1)
    )
    priors = dict.fromkeys("0124", 2.0)
    assert narrowed_early(priors, network, torch.ones(1, 3, 64, 64)) == {"0": 600, "1": 600, "2": 2, "4": 2}
    assert narrowed_early({"0": 2.0}, network, torch.ones(1, 3, 64, 64)) == {"0": 2}
