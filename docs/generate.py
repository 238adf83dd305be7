"""Writes docs/parameters.md, config/dbnn.yaml and the outputs in docs/node.md: python docs/generate.py"""

import json
import re
import textwrap
from pathlib import Path
from typing import Any

from dbnn_ros.outputs.registry import OUTPUTS, Picture
from dbnn_ros.settings import PRESETS, NodeSettings, Settings
from dbnn_ros.settings.declaration import Checked
from dbnn_ros.settings.geometry import GeometrySettings

ROOT = Path(__file__).resolve().parents[1]
_RULES = NodeSettings.rules() | Settings.rules() | GeometrySettings.rules()
_COMMON = """bundle preset safe_classes threads self_mask base_frame odom_frame robot_width robot_front
robot_rear robot_height obstacle_height max_speed deceleration max_range resolution""".split()  # noqa: SIM905

_PAGE = """\
# Parameters

<!-- Written by docs/generate.py from dbnn_ros/settings/. -->

Copy [config/dbnn.yaml](../config/dbnn.yaml) and pass it as `params_file:=`. A live parameter changes
while frames flow (`ros2 param set /dbnn max_epistemic 0.2`); the others, only while the node is
unconfigured. A bad value is refused and the old one stays. A key that the node does not know, and a file
for another node's name, are reported in the log and on `/diagnostics`.

## What most robots set

[`dbnn nav2`](nav2.md) takes the frames, the size and the speeds from your Nav2 parameters.
The tables after this one hold the advanced settings.

{common}

## The node

{node}

## The segmenter

These are also the keywords of `Segmenter.load`, and `--set NAME=VALUE` on the command line.
Changing a live one resets the stream's state, except those from `min_contrast` down.

{segmenter}

## The geometry

These matter only for the [outputs in metres](planners.md). `dbnn segment` takes them with `--set`.

{geometry}

## Presets

{presets}
"""


def _value(value: object) -> str:
    return json.dumps([""] if value == () else value)


def _table(rules: dict[str, Any]) -> str:
    rows = ["| Name | Default | Allowed | Live | Meaning |", "|---|---|---|---|---|"]
    for name, rule in rules.items():
        live = "yes" if rule.live else ""
        rows.append(f"| `{name}` | `{_value(rule.default)}` | {rule.allowed} | {live} | {rule.meaning} |")
    return "\n".join(rows)


def _advanced(group: type[Checked]) -> str:
    return _table({name: rule for name, rule in group.rules().items() if name not in _COMMON})


def _yaml() -> str:
    lines = [
        "# Every parameter of dbnn_node at its default. Written by docs/generate.py.",
        "# Those that a preset sets are commented out, since a value given here comes first.",
        "/**:",
        "  ros__parameters:",
    ]
    for name, rule in _RULES.items():
        about = f"{rule.meaning} ({rule.allowed})" if rule.allowed else rule.meaning
        lines += textwrap.wrap(about, 100, initial_indent="    # ", subsequent_indent="    # ")
        comment = "# " if any(name in preset for preset in PRESETS.values()) else ""
        lines += [f"    {comment}{name}: {_value(rule.default)}", ""]
    return "\n".join(lines)


def _node_page() -> str:
    rows = ["| Output | Type | Content |", "|---|---|---|"]
    for name, output in OUTPUTS.items():
        kind = output.encoding if isinstance(output, Picture) else output.kind.rpartition("/")[2]
        rows.append(f"| `~/{name}` | {kind} | {output.meaning[0].upper()}{output.meaning[1:]} |")
    page = (ROOT / "docs/node.md").read_text()
    return re.sub(r"\| Output \| Type .*?\n\n", lambda _: "\n".join(rows) + "\n\n", page, count=1, flags=re.S)


def contents() -> dict[Path, str]:
    presets = "\n".join(
        f"- `{name}`: " + ", ".join(f"`{key}: {value}`" for key, value in values.items())
        for name, values in PRESETS.items()
    )
    page = _PAGE.format(
        common=_table({name: _RULES[name] for name in _COMMON}),
        node=_advanced(NodeSettings),
        segmenter=_advanced(Settings),
        geometry=_advanced(GeometrySettings),
        presets=presets,
    )
    return {
        ROOT / "docs/parameters.md": page,
        ROOT / "config/dbnn.yaml": _yaml(),
        ROOT / "docs/node.md": _node_page(),
    }


if __name__ == "__main__":
    for path, text in contents().items():
        path.write_text(text)
