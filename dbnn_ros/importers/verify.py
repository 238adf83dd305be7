"""Holds lowered steps to ONNX Runtime, so that a gap of ours is named as one, by operator and attribute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor

from dbnn_ros.importers.onnx_file import OnnxModule, makers_in, with_outputs
from dbnn_ros.model.networks.lowered import IMAGE, Lowered
from dbnn_ros.util.errors import BundleError


def verify(
    model: onnx.ModelProto,
    network: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    names: Mapping[str, str],
    example: Tensor,
) -> None:
    """``names`` gives the steps' name for each of the graph's values."""
    lowered = Lowered(network["steps"], network["shape"], network["output"]).eval()
    lowered.load_state_dict(weights, strict=False)
    (expected,) = OnnxModule(model)(example).values()
    if _agrees(lowered, [example], [expected]):
        return
    makers = makers_in(model.graph)
    found = OnnxModule(with_outputs(model, makers))(example)
    values = {IMAGE: example} | {names[name]: value for name, value in found.items() if name in names}
    nodes = {names[name]: node for name, node in makers.items() if name in names}
    for step in network["steps"]:
        layer, given = getattr(lowered, step["name"]), [values[name] for name in step["inputs"]]
        if step["outputs"][0] not in nodes:  # A step of our own, such as a convolution's padding.
            values[step["outputs"][0]] = layer(*given)
        elif not _agrees(layer, given, [values[name] for name in step["outputs"] if name in values]):
            node = nodes[step["outputs"][0]]
            listed = ", ".join(f"{a.name}={helper.get_attribute_value(a)!r}"[:60] for a in node.attribute)
            raise BundleError(
                f"dbnn_ros cannot handle this form of the operator {node.op_type} "
                f"({listed or 'no attributes'}; on {given[0].dtype} of shape {tuple(given[0].shape)}), "
                f"in '{node.name}'"
            )


def _agrees(module: torch.nn.Module, given: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    try:
        made = module(*given)
    except Exception:  # Whatever PyTorch has against it, the operator is to be named.
        return False
    made = [made] if isinstance(made, Tensor) else made
    return len(made) == len(expected) and all(map(_close, made, expected))


def _close(ours: Tensor, theirs: Tensor) -> bool:
    ours, theirs = ours.double(), theirs.double()
    largest = float(theirs.nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
    return ours.shape == theirs.shape and ours.allclose(theirs, 1e-3, 1e-4 * largest + 1e-6, equal_nan=True)
