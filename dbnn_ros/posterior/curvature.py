"""The Fisher information of each block: KFAC, its eigenvalue correction (EFB) and its diagonal.

After Lee, Humt, Feng and Triebel, "Estimating Model Uncertainty of Neural Networks in Sparse
Information Form" (ICML 2020). One sample is one image. Its loss is the *sum* over pixels of the
cross-entropy with labels drawn from the network's own softmax, so no ground truth is needed.
With a_t a layer's input and g_t its output gradient at position t, J = Σ_t g_t a_tᵀ and
F = E[vec(J) vec(J)ᵀ].
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from dbnn_ros.posterior.layers import Layer, tracking

Loss = Callable[[Tensor, torch.Generator], Tensor]
_MOST_PATCHES = 1500
"""Positions of each image from which A is estimated."""


@dataclass(frozen=True)
class Curvature:
    """One layer. The bases are eigenvectors of G = E[Σ g gᵀ] (g×m×m) and A = E[mean a aᵀ] (g×n×n).

    The rest is g×m×n: ``kfac`` has the eigenvalues of G ⊗ A, ``efb`` is Λ = E[(U_Gᵀ J U_A)²], and
    ``diagonal`` is H = E[J²].
    """

    out_basis: Tensor
    in_basis: Tensor
    kfac: Tensor
    efb: Tensor
    diagonal: Tensor


def sampled_cross_entropy(logits: Tensor, generator: torch.Generator) -> Tensor:
    """For logits N×C×…. Arg-max labels would be biased, and a mean would shrink F."""
    log_p = logits.log_softmax(dim=1).movedim(1, -1).reshape(-1, logits.shape[1])
    labels = torch.multinomial(log_p.detach().exp().cpu(), 1, generator=generator)
    return -log_p.gather(1, labels.to(log_p.device)).sum()


class CurvatureFit:
    """Two passes over inputs that are each a batch of one. The network must be in eval mode."""

    def __init__(
        self,
        network: nn.Module,
        layers: Sequence[Layer],
        generator: torch.Generator,
        loss: Loss = sampled_cross_entropy,
    ) -> None:
        self._network, self._layers, self._generator, self._loss = network, layers, generator, loss

    def run(
        self,
        first: Iterable[Tensor],
        second: Iterable[Tensor],
        track: Callable[..., Iterable[Layer]] = lambda layers, _: layers,
    ) -> dict[str, Curvature]:
        """``first`` gives the bases, which need fewer inputs than the eigenvalues of ``second``.

        ``track`` may show progress through the layers. The result is on the CPU.
        """
        factors = self.factors(first)
        curvatures = {}
        for layer in track(self._layers, "bases"):
            (out_values, out_basis), (in_values, in_basis) = map(_eigen, factors.pop(layer.name))
            kfac = out_values[:, :, None] * in_values[:, None, :]
            efb, diagonal = torch.zeros_like(kfac), torch.zeros_like(kfac)
            curvatures[layer.name] = Curvature(out_basis, in_basis, kfac, efb, diagonal)
        seen = 0
        for example in second:
            seen += 1
            for layer, gradient in zip(self._layers, self.gradients(example), strict=True):
                found = curvatures[layer.name]
                found.efb.add_((found.out_basis.mT @ gradient @ found.in_basis).square_())
                found.diagonal.addcmul_(gradient, gradient)
        for name, found in curvatures.items():
            found.efb.div_(seen)
            found.diagonal.div_(seen)
            curvatures[name] = Curvature(*(part.cpu() for part in vars(found).values()))
        return curvatures

    def gradients(self, example: Tensor) -> list[Tensor]:
        """J of each layer, for one draw of labels."""
        with tracking(self._layers) as parameters:
            loss = self._loss(self._network(example), self._generator)
            parts = iter(torch.autograd.grad(loss, parameters))
        return [layer.join([next(parts) for _ in layer.parameters]) for layer in self._layers]

    def factors(self, examples: Iterable[Tensor]) -> dict[str, tuple[Tensor, Tensor]]:
        """G and A of each layer."""
        sums = {}
        for layer in self._layers:
            groups, m, n = layer.shape
            weight = layer.module.weight
            sums[layer.name] = (weight.new_zeros(groups, m, m), weight.new_zeros(groups, n, n))
        patches = dict.fromkeys(sums, 0)

        def on_gradient(layer: Layer, gradient: Tensor) -> None:
            rows = layer.positions(gradient)
            sums[layer.name][0].baddbmm_(rows.mT, rows)

        def on_call(layer: Layer, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            rows = layer.patches(inputs[0].detach(), _MOST_PATCHES, self._generator)
            sums[layer.name][1].baddbmm_(rows.mT, rows)
            patches[layer.name] += rows.shape[1]
            output.register_hook(partial(on_gradient, layer))
            # An in-place activation would otherwise take the hooked tensor over.
            return output.clone()

        seen = 0
        with ExitStack() as hooks:
            for layer in self._layers:
                hooks.enter_context(layer.module.register_forward_hook(partial(on_call, layer)))
            for example in examples:
                seen += 1
                self.gradients(example)
        return {name: (g.div_(seen), a.div_(patches[name])) for name, (g, a) in sums.items()}


def _eigen(factor: Tensor) -> tuple[Tensor, Tensor]:
    values, vectors = torch.linalg.eigh(factor.double())
    return values.clamp_min(0).to(factor.dtype), vectors.to(factor.dtype)
