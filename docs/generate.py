"""Writes docs/parameters.md and config/dbnn.yaml from the settings: python docs/generate.py"""

import json
import textwrap
from pathlib import Path

from dbnn_ros.settings import PRESETS, NodeSettings, Settings

ROOT = Path(__file__).resolve().parents[1]

_PAGE = """\
# Parameters

<!-- Written by docs/generate.py from dbnn_ros/settings.py. -->

Copy [config/dbnn.yaml](../config/dbnn.yaml) and pass it as `params_file:=`. A live parameter changes
while frames flow (`ros2 param set /dbnn max_epistemic 0.2`); the others, only while the node is
unconfigured. A bad value is refused and the old one stays. A key that the node does not know is
reported, with the nearest name, in the log and on `/diagnostics`.

## The node

{node}

## The segmenter

These are also the keywords of `Segmenter.load`, and `--set NAME=VALUE` on the command line.
Changing a live one resets the stream's state, except those from `min_contrast` down.

{segmenter}

## Presets

{presets}
"""


def _value(value: object) -> str:
    return json.dumps([""] if value == () else value)


def _table(group: type[NodeSettings] | type[Settings]) -> str:
    rows = ["| Name | Default | Allowed | Live | Meaning |", "|---|---|---|---|---|"]
    for name, rule in group.rules().items():
        live = "yes" if rule.live else ""
        rows.append(f"| `{name}` | `{_value(rule.default)}` | {rule.allowed} | {live} | {rule.meaning} |")
    return "\n".join(rows)


def _yaml() -> str:
    lines = [
        "# Every parameter of dbnn_node at its default. Written by docs/generate.py.",
        "# Those that a preset sets are commented out, since a value given here comes first.",
        "/**:",
        "  ros__parameters:",
    ]
    for name, rule in (NodeSettings.rules() | Settings.rules()).items():
        about = rule.meaning + f" ({rule.allowed})" * bool(rule.allowed)
        lines += textwrap.wrap(about, 100, initial_indent="    # ", subsequent_indent="    # ")
        in_preset = any(name in preset for preset in PRESETS.values())
        lines += [f"    {'# ' * in_preset}{name}: {_value(rule.default)}", ""]
    return "\n".join(lines)


def contents() -> dict[Path, str]:
    presets = "\n".join(
        f"- `{name}`: " + ", ".join(f"`{key}: {value}`" for key, value in values.items())
        for name, values in PRESETS.items()
    )
    page = _PAGE.format(node=_table(NodeSettings), segmenter=_table(Settings), presets=presets)
    return {ROOT / "docs/parameters.md": page, ROOT / "config/dbnn.yaml": _yaml()}


if __name__ == "__main__":
    for path, text in contents().items():
        path.write_text(text)
