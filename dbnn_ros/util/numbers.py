"""Ranges of numbers, which are checked where a manifest is read."""

from typing import Annotated

from msgspec import Meta

Finite = Annotated[float, Meta(gt=-1e300, lt=1e300)]
Positive = Annotated[float, Meta(gt=0, lt=1e300)]
Count = Annotated[int, Meta(gt=0)]
Side = Annotated[int, Meta(ge=16)]
"""Of a network's input, in pixels."""
