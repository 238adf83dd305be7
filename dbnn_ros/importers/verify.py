"""Holds lowered steps to ONNX Runtime, so that a gap of ours is named as one, by operator and attribute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor

from dbnn_ros.importers.onnx_file import OnnxModule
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
    probed = onnx.ModelProto.FromString(model.SerializeToString())
    makers = {name: node for node in model.graph.node for name in node.output if name}
    del probed.graph.output[:]
    probed.graph.output.extend(map(helper.make_empty_tensor_value_info, makers))
    values = {IMAGE: example} | {
        names[name]: v for name, v in OnnxModule(probed)(example).items() if name in names
    }
    nodes = {names[name]: node for name, node in makers.items() if name in names}
    for step in network["steps"]:
        layer, given = getattr(lowered, step["name"]), [values[name] for name in step["inputs"]]
        if step["outputs"][0] not in nodes:  # A step of our own, such as a convolution's padding.
            values[step["outputs"][0]] = layer(*given)
        elif not _agrees(layer, given, [values[name] for name in step["outputs"] if name in values]):
            node = nodes[step["outputs"][0]]
            listed = ", ".join(
                f"{part.name}={helper.get_attribute_value(part)!r}"[:60] for part in node.attribute
            )
            raise BundleError(
                f"dbnn_ros cannot handle this form of the operator {node.op_type} "
                f"({listed or 'no attributes'}; "
                f"on {given[0].dtype} of shape {tuple(given[0].shape)}), in '{node.name}'"
            )


def _agrees(module: torch.nn.Module, given: Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    try:
        made = module(*given)
    except Exception:  # Whatever PyTorch has against it, the operator is to be named.
        return False
    made = [made] if isinstance(made, Tensor) else made
    return len(made) == len(expected) and all(
        ours.shape == theirs.shape
        and torch.allclose(
            ours.double(),
            theirs.double(),
            1e-3,
            1e-4 * float(theirs.double().nan_to_num(0, 0, 0).abs().max()) + 1e-6 if theirs.numel() else 0,
            equal_nan=True,
        )
        for ours, theirs in zip(made, expected, strict=True)
    )
