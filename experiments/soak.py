"""Runs the real node on loopback under strain. The status is 1 if a check fails."""

import argparse
import json
import sys

from soaks.overload import overload
from soaks.sensors import sensors
from soaks.viewer import viewer_rates

from dbnn_ros.ros.client.process import go_private

SOAKS = {"overload": overload, "sensors": sensors, "viewer": viewer_rates}


def main() -> int:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("soak", choices=SOAKS)
    options.add_argument("--bundle", default="", help="by default, the one in the package")
    options.add_argument("--minutes", type=float, default=4, help="at least 4, which is the default")
    given = options.parse_args()
    go_private()
    summary = SOAKS[given.soak](given.bundle, given.minutes)
    print(json.dumps(summary, indent=1, default=str))
    return int(not all(summary.get("checks", {}).values()))


if __name__ == "__main__":
    sys.exit(main())
