"""The stored form of a graph file: a list of steps, which is data and holds no code.

A step has a ``name``, an ``op``, its ``options``, and the names of its ``inputs`` and ``outputs``. Steps
with weights become ordinary PyTorch layers, so that they can be given a posterior.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dbnn_ros.model.networks.operators import OPERATORS

IMAGE = "image"
LAYERS = {layer.__name__: layer for layer in (nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.BatchNorm2d)}


class Operator(nn.Module):
    """``constants`` has the type and shape of each input that is stored with the weights, by position."""

    def __init__(self, op: str, options: Mapping[str, Any], constants: Mapping[str, Sequence[Any]]) -> None:
        super().__init__()
        self._function, self._options, self._places = OPERATORS[op], options, sorted(map(int, constants))
        types = {"float": torch.float32, "int": torch.int64, "bool": torch.bool}
        for place, (kind, shape) in constants.items():
            self.register_buffer(f"input{place}", torch.zeros(shape, dtype=types[kind]))

    def forward(self, *given: Tensor) -> Any:
        inputs = list(given)
        for place in self._places:
            inputs.insert(place, getattr(self, f"input{place}"))
        return self._function(*inputs, **self._options)


class Lowered(nn.Module):
    """It takes an input of the one ``shape`` that it was lowered for."""

    def __init__(self, steps: Sequence[Mapping[str, Any]], shape: Sequence[int], output: str) -> None:
        super().__init__()
        self._steps, self._shape, self._output = steps, list(shape), output
        for step in steps:
            op, options, constants = step["op"], step["options"], step.get("constants", {})
            layer = LAYERS[op](**options) if op in LAYERS else Operator(op, options, constants)
            self.add_module(step["name"], layer)
        self._last_reader = {name: step["name"] for step in steps for name in step["inputs"]}

    def forward(self, image: Tensor) -> Tensor:
        if list(image.shape) != self._shape:
            raise ValueError(
                f"its graph is fixed to the shape {self._shape}; import it again with another --size"
            )
        values = {IMAGE: image}
        for step in self._steps:
            try:
                made = getattr(self, step["name"])(*(values[name] for name in step["inputs"]))
            except (TypeError, NotImplementedError) as error:
                raise ValueError(
                    f"this form of the operator {step['op']} is not handled ({error})"
                ) from error
            values.update(zip(step["outputs"], [made] if isinstance(made, Tensor) else made, strict=False))
            for name in step["inputs"]:
                if self._last_reader[name] == step["name"] and name != self._output:
                    values.pop(name, None)
        return values[self._output]
