"""The sparse information form: F_inf = V diag(Λ_L) Vᵀ + diag(D̃), with V = U_g ⊗ U_a."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from dbnn_ros.posterior.curvature import Curvature

Correction = Literal["floor", "clamp", "exact"]


@dataclass(frozen=True)
class InformationForm:
    """U_g (g×m×r), U_a (g×n×c), Λ_L (g×r×c) and D̃ (g×m×n). Smaller groups are padded with zeros."""

    out_basis: Tensor
    in_basis: Tensor
    eigenvalues: Tensor
    correction: Tensor

    def stored(self) -> dict[str, Tensor]:
        """In 16 bits. Bases lie within ±1; the correction passes the range of float16."""
        return {
            "out_basis": self.out_basis.half(),
            "in_basis": self.in_basis.half(),
            "eigenvalues": self.eigenvalues.float(),
            "correction": self.correction.bfloat16(),
        }


def select(eigenvalues: Tensor, budget: int) -> tuple[Tensor, Tensor]:
    """The rows and columns of the K largest entries, for the largest K with r·c ≤ budget."""
    rows: set[int] = set()
    columns: set[int] = set()
    width = eigenvalues.shape[1]
    for index in eigenvalues.flatten().argsort(descending=True, stable=True)[:budget].tolist():
        row, column = divmod(index, width)
        if (len(rows) + (row not in rows)) * (len(columns) + (column not in columns)) > budget:
            break
        rows.add(row)
        columns.add(column)
    return torch.tensor(sorted(rows)), torch.tensor(sorted(columns))


def sparsify(curvature: Curvature, budget: int = 1024, rule: Correction = "floor") -> InformationForm:
    """Keep whole rows and columns of Λ, which preserves the Kronecker form, and mend the diagonal.

    D = H - diag(F_L) makes the diagonal exact, but has negative entries, which can make the
    precision indefinite. The paper clamps them to 0, leaving dropped directions to the prior
    alone; ``floor`` raises D to the diagonal of what was dropped instead.
    """
    out_basis, in_basis, values = curvature.out_basis, curvature.in_basis, curvature.efb
    dropped = torch.zeros_like(values)
    if values[0].numel() > budget:
        chosen = [select(block, budget) for block in values]
        r, c = (max(len(pair[axis]) for pair in chosen) for axis in (0, 1))
        groups, m, n = values.shape
        out_basis, in_basis = values.new_zeros(groups, m, r), values.new_zeros(groups, n, c)
        dropped, values = values.clone(), values.new_zeros(groups, r, c)
        for group, (rows, columns) in enumerate(chosen):
            out_basis[group, :, : len(rows)] = curvature.out_basis[group][:, rows]
            in_basis[group, :, : len(columns)] = curvature.in_basis[group][:, columns]
            values[group, : len(rows), : len(columns)] = dropped[group][rows[:, None], columns]
            dropped[group][rows[:, None], columns] = 0

    correction = curvature.diagonal - out_basis.square() @ values @ in_basis.square().mT
    if rule == "clamp":
        correction = correction.clamp_min(0)
    elif rule == "floor":
        floor = curvature.out_basis.square() @ dropped @ curvature.in_basis.square().mT
        correction = torch.maximum(correction, floor)
    return InformationForm(out_basis, in_basis, values, correction)
