"""Measures the product's figures, and prints a table for each."""

import argparse
import tempfile
from pathlib import Path

from common import Results, parser
from product import models, own_ground
from product.budget import budget
from product.covers import covers
from product.metres import metres
from product.online import online
from product.robustness import robustness
from product.run import Run

_OF_MODELS = (models.other_cameras, models.real_obstacles, models.video, models.unfamiliar, models.floors)
_OF_LEARNING = (own_ground.learning, own_ground.posterior, online)
PARTS = {part.__name__: part for part in (*_OF_MODELS, robustness, covers, budget, metres, *_OF_LEARNING)}
_TUNABLE = ("other_cameras", "real_obstacles", "video", "covers", "metres")


def main() -> None:
    options = parser(__doc__)
    options.formatter_class = argparse.RawDescriptionHelpFormatter
    options.epilog = "\n".join(f"  {name:16}{part.__doc__}" for name, part in PARTS.items())
    options.add_argument("parts", nargs="+", choices=PARTS, metavar="PART", help="as listed below")
    options.add_argument("--preset")
    options.add_argument("--tune", action="store_true", help="use only frames that may be tuned on")
    options.add_argument(
        "--keep", type=Path, help="a folder for the bags, bundles and pictures that it makes"
    )
    given = options.parse_args()
    if given.tune and not set(given.parts) <= set(_TUNABLE):
        options.error(f"--tune goes only with {', '.join(_TUNABLE)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        run = Run(given.data, given.bundle, given.preset, given.tune, folder, Results(given.out))
        for name in given.parts:
            PARTS[name](run)


if __name__ == "__main__":
    main()
