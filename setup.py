import re
from glob import glob
from pathlib import Path

from setuptools import Extension, find_packages, setup

NAME = "dbnn_ros"
HERE = Path(__file__).resolve().parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / NAME / "util/version.py").read_text())[0]

setup(
    name=NAME,
    version=VERSION,
    description="Bayesian semantic segmentation for ROS 2, for the cost of one forward pass",
    license="Apache-2.0",
    maintainer="dbnn_ros maintainers",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        NAME: ["py.typed", "model/shipped/*/*", "model/*.safetensors", "evaluation/*.html"],
        f"{NAME}.ros": ["*.xml"],
    },
    # A plain C library, loaded with ctypes. Where it cannot be built, PyTorch does its work.
    ext_modules=[
        Extension(
            f"{NAME}.stream.kernels._kernels",
            [f"{NAME}/stream/kernels/kernels.c"],
            extra_compile_args=["-O3", "-fopenmp-simd", "-fno-trapping-math"],
            optional=True,
        )
    ],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.py")),
        (f"share/{NAME}/config", glob("config/*")),
        (f"share/{NAME}/examples", glob("examples/*.py")),
        (f"lib/{NAME}", glob("scripts/*")),
    ],
    python_requires=">=3.10",
    install_requires=[
        "huggingface_hub",
        "jinja2>=3.0",
        "matplotlib>=3.5",
        "mcap>=1.2.1",
        "msgspec>=0.18",
        "numpy>=1.21",
        "opencv-python-headless>=4.5",
        "pillow>=9.0",
        "pyyaml",
        "rosbags>=0.11",
        "ruamel.yaml>=0.17",
        "safetensors>=0.4",
        "simplejpeg>=1.7",
        "tabulate>=0.8.9",
        "torch>=2.0",
        "tqdm",
        "zstandard",
    ],
    extras_require={
        "onnx": ["onnx", "onnxruntime>=1.17"],
        "huggingface": ["transformers"],
        "cluster": ["dask[distributed]"],
        "test": ["pytest", "scikit-learn"],
    },
    entry_points={"console_scripts": ["dbnn = dbnn_ros.cli:main", "dbnn_node = dbnn_ros.ros.main:main"]},
    zip_safe=False,
)
