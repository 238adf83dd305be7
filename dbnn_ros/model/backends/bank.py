"""A weight set as a backend holds it: half as many copies as samples, and one buffer that runs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence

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
        self._terms: list[tuple[Tensor, int]] = []
        for sample in samples:
            if sample.mirror:
                self._terms.append((self._terms[-1][0], -1))
            else:
                self._terms.append((packed(sample).sub_(centre).to(device, dtype), 1))
        self._centre, self.live = centre.to(device, dtype), self._trained.clone()
        self._selected: int | None = None

    def select(self, sample: int | None) -> None:
        """None stands for the trained weights."""
        if sample == self._selected or not len(self.live):
            return
        if sample is None:
            self.live.copy_(self._trained)
        else:
            deviation, sign = self._terms[sample]
            torch.add(self._centre, deviation, alpha=sign, out=self.live)
        self._selected = sample
