"""Reads TorchScript and ``torch.export`` files."""

from __future__ import annotations

import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from dbnn_ros.util.errors import BundleError

TORCHSCRIPT, EXPORTED = "TorchScript", "torch.export"


def archive_names(path: Path) -> set[str]:
    """The names of the files in a ZIP archive, or none if it is no whole one.

    One that is cut short can still seem whole, by the directory of another archive inside it.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            whole = any(entry.header_offset == 0 for entry in archive.infolist())
            return {name.rpartition("/")[2] for name in archive.namelist() if whole}
    except zipfile.BadZipFile:
        return set()


def archive_kind(path: Path) -> str | None:
    """By the names in the archive, since all of PyTorch's files are ZIPs under any suffix."""
    names = archive_names(path)
    if names & {"archive_format", "serialized_exported_program.json"}:
        return EXPORTED
    return TORCHSCRIPT if "constants.pkl" in names else None


def read_graph(path: Path, kind: str) -> tuple[nn.Module, tuple[int, ...]]:
    """The model, and its input's shape with 0 for what the file leaves open. Loading may run code in it."""
    if kind == EXPORTED and torch.__version__ < "2.6":
        raise BundleError(f"{path} needs torch 2.6 or later to import; a bundle made elsewhere runs on any")
    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")
            if kind == TORCHSCRIPT:
                return torch.jit.load(file, "cpu").eval(), (0, 0, 0, 0)
            program = torch.export.load(file)
    except Exception as error:  # The readers have many.
        cause = str(error).strip().partition("\n")[0][:300]
        raise BundleError(f"torch {torch.__version__} cannot read the {kind} file {path}: {cause}") from error
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    if len(inputs) != 1:
        raise BundleError(f"{path} has {len(inputs)} inputs; it must take one picture alone")
    if any(map(_trains, program.graph.nodes)):
        raise BundleError(f"{path} was exported in training mode; call model.eval() before exporting it")
    shape = tuple(side if isinstance(side, int) else 0 for side in inputs[0].meta["val"].shape)
    return program.module(), shape


def _trains(node: Any) -> bool:
    names = [argument.name for argument in getattr(getattr(node.target, "_schema", None), "arguments", ())]
    given = dict(zip(names, node.args, strict=False)) | node.kwargs
    return given.get("training") is True or given.get("train") is True
