"""A weight set as a backend holds it: half as many copies as samples, and one buffer that runs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

import torch
from torch import Tensor

from dbnn_ros.posterior.sources import WeightSample


class Bank:
    """The backend's weights are views of ``live``, which ``select`` fills in one operation on the device.

    ``pack`` lays out some of a network's tensors as one flat float32 tensor on the CPU.
    """

    def __init__(
        self,
        trained: Mapping[str, Tensor],
        samples: Sequence[WeightSample],
        pack: Callable[[Mapping[str, Tensor]], Tensor],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        def packed(sample: WeightSample) -> Tensor:
            return pack(ChainMap(sample.tensors, trained))  # type: ignore[arg-type]

        centre = pack(trained)
        self._trained = centre.to(device, dtype)
        if len(samples) > 1 and samples[1].mirror:
            centre = (packed(samples[0]) + packed(samples[1])) / 2
        drawn = [sample for sample in samples if not sample.mirror]
        self._deviations = torch.empty(len(drawn), len(centre), dtype=dtype, device=device)
        for row, sample in zip(self._deviations, drawn, strict=True):
            row.copy_(packed(sample).sub_(centre))
        self._rows = [count - 1 for count in accumulate(not sample.mirror for sample in samples)]
        self._signs = [-1 if sample.mirror else 1 for sample in samples]
        self._on_device = torch.tensor(self._rows).to(device), torch.tensor(self._signs).to(device, dtype)
        self._centre, self.live = centre.to(device, dtype), self._trained.clone()
        self.forget_selection()

    def forget_selection(self) -> None:
        """For when a recorded graph has filled ``live``."""
        self._selected: int | None = -1

    def select(self, sample: int | None) -> None:
        """None stands for the trained weights."""
        if sample == self._selected or not len(self.live):
            return
        if sample is None:
            self.live.copy_(self._trained)
        else:
            torch.add(
                self._centre, self._deviations[self._rows[sample]], alpha=self._signs[sample], out=self.live
            )
        self._selected = sample

    def select_on_device(self, sample: Tensor | None) -> None:
        """The same by a tensor of one index, so that one recorded graph serves every sample."""
        self.forget_selection()
        if sample is None or not len(self.live):
            self.live.copy_(self._trained)
        else:
            row, sign = (table.index_select(0, sample) for table in self._on_device)
            torch.addcmul(self._centre, self._deviations.index_select(0, row)[0], sign, out=self.live)
