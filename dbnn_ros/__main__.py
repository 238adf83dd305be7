"""``python -m dbnn_ros`` is the ``dbnn`` command."""

import sys

from dbnn_ros.cli import main

if __name__ == "__main__":
    sys.exit(main())
