"""Generates the message packages beside it with ROS's own generators, into an environment of ROS wheels."""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np


def mend_wheel_paths(prefix):
    """The wheels' CMake files name the headers of the machine that built them."""
    for file in (prefix / "share").glob("*/cmake/*.cmake"):
        text = file.read_text()
        mended = re.sub(r'/opt/[^;" ]*/numpy/_?core/include', np.get_include(), text)
        mended = re.sub(r'/opt/[^;" ]*/include/python3[.\d]+', sysconfig.get_path("include"), mended)
        if mended != text:
            file.write_text(mended)


def main():
    prefix = Path(sys.prefix)
    if prefix == Path(sys.base_prefix):
        sys.exit("this installs into the running Python, so use a virtual environment")
    mend_wheel_paths(prefix)
    environment = os.environ | {"AMENT_PREFIX_PATH": str(prefix), "CMAKE_PREFIX_PATH": str(prefix)}
    options = [
        f"-DCMAKE_INSTALL_PREFIX={prefix}",
        f"-DPython3_EXECUTABLE={sys.executable}",
        "-DBUILD_TESTING=OFF",
    ]
    for package in Path(__file__).parent.glob("*/package.xml"):
        with tempfile.TemporaryDirectory() as build:
            for step in (
                ["-S", package.parent, "-B", build, *options],
                ["--build", build, "--parallel", "2"],
                ["--install", build],
            ):
                done = subprocess.run(["cmake", *step], env=environment, capture_output=True, text=True)
                if done.returncode:
                    sys.exit(done.stderr[-2000:])


if __name__ == "__main__":
    main()
