"""What every part of a measurement is given."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from common import Results

from dbnn_ros import Segmenter
from dbnn_ros.data.recordings.cutouts import read_cutouts


@dataclass
class Run:
    """With ``tune``, only frames that may be tuned on are used. ``folder`` is for bags and learnt bundles."""

    data: Path
    bundle: Path | None
    preset: str | None
    tune: bool
    folder: Path
    results: Results

    @cached_property
    def segmenter(self) -> Segmenter:
        return Segmenter.load(self.bundle, preset=self.preset)

    @cached_property
    def objects(self) -> list[np.ndarray]:
        return list(read_cutouts(self.data / "cutouts"))
