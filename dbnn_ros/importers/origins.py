"""Opens whatever a user names as MODEL. To add a format, add a branch to ``_from_file``."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import nn

from dbnn_ros.importers.huggingface import read_huggingface
from dbnn_ros.importers.torch_files import archive_kind, archive_names, read_graph
from dbnn_ros.importers.wiring import AS_BYTES, Origin
from dbnn_ros.model.networks.build import call_factory
from dbnn_ros.util.errors import BundleError

_OTHER_FORMATS = {
    "TensorRT": (".engine", ".trt", ".plan"),
    "TensorFlow or Keras": (".pb", ".h5", ".keras", ".tflite"),
    "OpenVINO": (".xml",),
    "Core ML": (".mlmodel", ".mlpackage"),
    "Caffe": (".caffemodel", ".prototxt"),
    "ONNX Runtime's own": (".ort",),
    "ExecuTorch": (".pte",),
}


def require_onnx() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise BundleError("importing a graph needs: pip install onnx onnxruntime")


def open_origin(
    model: nn.Module | str, factory: str | None, arguments: Mapping[str, Any], has_weights: bool
) -> Origin:
    stored = {"arguments": dict(arguments)} if arguments else {}
    if isinstance(model, nn.Module):
        name = factory or f"{type(model).__module__}:{type(model).__qualname__}"
        return Origin(copy.deepcopy(model).cpu().float().eval(), {"kind": "factory", "name": name, **stored})
    text, path = model, Path(model).expanduser()
    if ":" in text and not path.exists():
        if not has_weights:
            raise BundleError(f"{text} needs its trained weights: pass --weights FILE")
        place, _, name = text.rpartition(":")
        if place.endswith(".py"):
            return Origin(_from_python_file(Path(place).expanduser(), name, arguments).float().eval())
        if "/" in text:
            raise BundleError(f"{text} is neither file.py:Name nor package.module:factory")
        module = call_factory(text, arguments).float().eval()
        return Origin(module, {"kind": "factory", "name": text, **stored})
    if arguments:
        raise BundleError("--arg goes with file.py:Name or module:factory")
    if path.is_file():
        return _from_file(path, has_weights)
    if path.suffix.lower() in (".onnx", ".pt", ".pt2", ".pth", ".ckpt", ".py") and not path.is_dir():
        raise BundleError(f"the file {path} does not exist")
    if has_weights and "/" not in text and not path.is_dir():
        raise BundleError(f"{text} has no colon; --weights goes with module:factory")
    return read_huggingface(str(path) if path.is_dir() else text)


def _from_file(path: Path, has_weights: bool) -> Origin:
    suffix, kind = path.suffix.lower(), archive_kind(path)
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise BundleError(f"{path} is only a Git LFS pointer; fetch the model with 'git lfs pull'")
    for name, suffixes in _OTHER_FORMATS.items():
        if suffix in suffixes:
            raise BundleError(f"{path} is in {name} format, which is not supported; export the model to ONNX")
    if (kind or suffix == ".onnx") and has_weights:
        raise BundleError(f"{path} holds its own weights, so leave --weights out")
    if kind:
        module, shape = read_graph(path, kind)
        return Origin(module, shape=shape)
    if suffix == ".onnx":
        require_onnx()
        from dbnn_ros.importers.onnx_file import OnnxModule, read_onnx

        graph = OnnxModule(read_onnx(path))
        return Origin(graph, shape=graph.shape, input=AS_BYTES if graph.takes_bytes else None)
    if suffix == ".py":
        raise BundleError(f"name the class or function that builds the model: {path}:Name --weights FILE")
    if not start or (start.startswith(b"PK") and not archive_names(path)):
        raise BundleError(f"{path} is truncated: it breaks off before the end of its archive")
    raise BundleError(
        f"{path} is no ONNX, TorchScript or torch.export file. If it holds only weights, name what builds "
        f"the model: file.py:Name or module:factory, with --weights {path}"
    )


def _from_python_file(path: Path, name: str, arguments: Mapping[str, Any]) -> nn.Module:
    """It may import from its own folder, from the package that it lies in, and from the working folder."""
    if not path.is_file():
        raise BundleError(f"the file {path} does not exist")
    root, parts = path.resolve().parent, [path.stem]
    while (root / "__init__.py").is_file():
        root, parts = root.parent, [root.name, *parts]
    module, before = ".".join(parts), list(sys.path)
    sys.path[:0] = [str(root), str(path.resolve().parent), str(Path.cwd())]
    try:
        loaded = getattr(sys.modules.get(module), "__file__", None)
        if loaded and Path(loaded).resolve() != path.resolve():
            del sys.modules[module]  # Another file of that name.
        return call_factory(f"{module}:{name}", arguments)
    finally:
        sys.path[:] = before
