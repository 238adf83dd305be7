"""Start-up, and the docs and shipped files that must stay in step with the code."""

import platform
import re
import runpy
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml
from support import QUICK, ROOT

import dbnn_ros
from dbnn_ros.cli import make_parser
from dbnn_ros.outputs.registry import OUTPUTS
from dbnn_ros.settings import PRESETS, NodeSettings, Settings
from dbnn_ros.settings.geometry import GeometrySettings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)


def test_importing_and_asking_for_help_do_not_load_torch():
    code = "import sys, dbnn_ros.cli as c; c.make_parser().format_help(); print('torch' in sys.modules)"
    assert python(code).stdout == "False\n"


def test_offline_commands_need_no_ros_and_the_demo_says_what_to_install(tmp_path):
    code = "import sys; sys.modules['rclpy'] = None; from dbnn_ros.cli import main; sys.exit(main())"
    assert python(code, "segment", "rendered@0:2", "--out", tmp_path / "o.mcap", *QUICK).returncode == 0
    refused = python(code, "demo")
    assert refused.returncode == 1 and "pip install 'ros-rclpy" in refused.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="spinning is only shortened on x86")
@pytest.mark.parametrize(("given", "spins"), [({}, 10000), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)])
def test_openmp_spins_briefly_unless_the_user_has_chosen(given, spins, tmp_path, monkeypatch):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (given | {"OMP_DISPLAY_ENV": "VERBOSE"}).items():
        monkeypatch.setenv(name, value)
    code = "from dbnn_ros.cli import main; main()"
    shown = python(code, "segment", "rendered@0:1", "--out", tmp_path / "o.mcap", *QUICK).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown


def test_generated_files_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["contents"]().items():
        assert path.read_text() == text, "run: python docs/generate.py"


def test_the_shipped_parameter_files_mean_what_they_say():
    def read(name):
        return yaml.safe_load((ROOT / f"config/{name}.yaml").read_text())["/**"]["ros__parameters"]

    given = read("dbnn")
    assert NodeSettings(**{name: given.pop(name) for name in NodeSettings.rules()}) == NodeSettings()
    geometry = {name: given.pop(name) for name in GeometrySettings.rules()}
    assert GeometrySettings(**geometry) == GeometrySettings()
    assert all(Settings.create(preset, **given) == Settings.create(preset) for preset in (None, *PRESETS))
    assert all(read(preset) == {"preset": preset} for preset in PRESETS)


def test_rviz_and_the_package_file_agree_with_the_code():
    displays = yaml.safe_load((ROOT / "config/dbnn.rviz").read_text())["Visualization Manager"]["Displays"]
    assert {display["Topic"]["Value"] for display in displays} <= {f"/dbnn/{name}" for name in OUTPUTS}
    assert ElementTree.parse(ROOT / "package.xml").findtext("version") == dbnn_ros.__version__


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands_in_the_docs(page):
    text = page.read_text().replace("\\\n", " ")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for line in re.findall(r"^(?:dbnn|\./run) (?!test|judge)(.*)$", text, re.MULTILINE):
        make_parser().parse_args(shlex.split(line, comments=True))
