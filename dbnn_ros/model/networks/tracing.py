"""Exports a PyTorch module to ONNX by tracing it."""

from __future__ import annotations

import io
import warnings
from contextlib import ExitStack
from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn

_OPSET = 17
# Newer torch defaults to an exporter that needs more packages; older torch has only this one.
_TRACING: dict[str, Any] = {"dynamo": False} if "dynamo" in signature(torch.onnx.export).parameters else {}


def _silence_exporter(*_: object) -> None:
    """The exporter turns on a log that prints the whole graph on failure; a hook can turn it off again."""
    if switch := getattr(torch._C, "_jit_set_onnx_log_enabled", None):
        switch(False)


def _adaptive_pool(g: Any, x: Any, size: Any) -> Any:
    """ONNX has no adaptive pooling, and the exporter takes only sizes that divide the input's.

    Along each axis it is a product with a matrix that averages each of m bins of the n inputs.
    """
    if size.node().kind() == "onnx::Constant" and size.node().t("value").tolist() == [1, 1]:
        return g.op("GlobalAveragePool", x)

    def constant(value: Any) -> Any:
        return g.op("Constant", value_t=torch.tensor(value))

    zero, one, shape, pooled = constant(0), constant(1), g.op("Shape", x), x
    for axis in (0, 1):
        m, n = g.op("Gather", size, constant(axis)), g.op("Gather", shape, constant(axis + 2))
        bins = g.op("Mul", g.op("Unsqueeze", g.op("Range", zero, m, one), constant([1])), n)
        offset = g.op("Sub", g.op("Mul", g.op("Range", zero, n, one), m), bins)
        inside = g.op("And", g.op("Less", offset, n), g.op("Greater", offset, g.op("Sub", zero, m)))
        weights = g.op("Cast", inside, to_i=1)
        weights = g.op("Div", weights, g.op("ReduceSum", weights, constant([1])))
        pooled = g.op("Transpose", g.op("MatMul", weights, pooled), perm_i=[0, 1, 3, 2])
    return pooled


# Up to torch 2.4, the exporter takes any annotation of the first parameter for a class of its own.
_adaptive_pool.__annotations__.clear()


def to_onnx(module: nn.Module, example: Tensor, **options: Any) -> bytes:
    """``options`` are those of ``torch.onnx.export``."""
    stream: Any = io.BytesIO()
    with warnings.catch_warnings(), ExitStack() as hooks:
        warnings.simplefilter("ignore")
        torch.onnx.register_custom_op_symbolic("aten::adaptive_avg_pool2d", _adaptive_pool, _OPSET)
        hooks.callback(torch.onnx.unregister_custom_op_symbolic, "aten::adaptive_avg_pool2d", _OPSET)
        if not isinstance(module, torch.jit.ScriptModule):
            hooks.enter_context(module.register_forward_pre_hook(_silence_exporter))
        torch.onnx.export(
            module, (example,), stream, input_names=["image"], opset_version=_OPSET, **options, **_TRACING
        )
    return stream.getvalue()
