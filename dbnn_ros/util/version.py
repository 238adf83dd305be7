"""The release number, which setup.py reads too."""

__version__ = "0.4.0"


def versions() -> dict[str, str]:
    """Ours and our libraries', to keep beside a measurement."""
    import platform

    import cv2
    import numpy
    import torch

    libraries = {"torch": torch.__version__, "numpy": numpy.__version__, "opencv": cv2.__version__}
    return {"dbnn_ros": __version__, "python": platform.python_version(), **libraries}
