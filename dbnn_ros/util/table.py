"""Rows of text for a terminal or a page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tabulate as text_tables

Table = list[list[str]]


def tabulate(
    corner: str, rows: Mapping[str, Mapping[str, Any]], columns: Mapping[str, tuple[str, int]]
) -> Table:
    """``columns`` gives each key's heading and decimal places."""
    table = [[corner, *(heading for heading, _ in columns.values())]]
    for name, row in rows.items():
        cells = (
            "-" if row.get(key) is None else f"{row[key]:.{places}f}" for key, (_, places) in columns.items()
        )
        table.append([name, *cells])
    return table


def as_text(table: Sequence[Sequence[str]]) -> str:
    alignment = ["left", *["right"] * (len(table[0]) - 1)]
    return text_tables.tabulate(table, tablefmt="plain", colalign=alignment, disable_numparse=True)
