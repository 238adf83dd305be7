import os
import shutil

import outside_models
import pytest
import torch
from outside_models import briefly_trained
from simulated_device import DEVICE
from support import DATA, PLAIN, SMALL, TINY, write_folder

from dbnn_ros import BundleError, Segmenter, import_model
from dbnn_ros.backends import devices
from dbnn_ros.cli import main
from dbnn_ros.images.street.scene import Street
from dbnn_ros.io.backbone import fetch_backbone
from dbnn_ros.ros.environment import private_network
from dbnn_ros.settings.specs import BACKENDS
from dbnn_ros.util.classes import CAMVID

os.environ.update(private_network(), ROS_PYTHON_CHECK_FIELDS="1")


@pytest.fixture(scope="session")
def drive():
    """Twelve consecutive small frames and their labels."""
    street = Street(size=SMALL)
    return [street.render(index) for index in range(40, 52)]


@pytest.fixture(scope="session")
def frames(drive):
    return [rgb for rgb, _ in drive]


@pytest.fixture(scope="session")
def tiny():
    """A Segmenter on the small test bundle. Tests use forks of it."""
    return Segmenter.load(TINY, backend="torch", device="cpu", samples=8)


@pytest.fixture(scope="session")
def novel(tmp_path_factory, drive):
    """The same with novelty and a familiar level, both from the unlabelled drive."""
    place = tmp_path_factory.mktemp("novel")
    path, folder = shutil.copytree(TINY, place / "bundle"), write_folder(place / "drive", drive, labels=False)
    assert main(["fit", str(path), str(folder), "--novelty-only", "--novelty-steps", "150"]) == 0
    assert main(["calibrate", str(path), str(folder), *PLAIN]) == 0
    return Segmenter.load(path, backend="torch", device="cpu", samples=8)


@pytest.fixture
def novel_bundle(novel, tmp_path):
    """A copy of that bundle that may be changed."""
    return shutil.copytree(novel.engine.bundle.path, tmp_path / "novel")


@pytest.fixture(scope="session")
def default():
    """The same for the shipped bundle, in the one precision that every machine has."""
    return Segmenter.load(device="cpu", half_precision=False)


@pytest.fixture
def bundle(tmp_path):
    """A copy of the small test bundle that may be changed."""
    return shutil.copytree(TINY, tmp_path / "bundle")


@pytest.fixture
def data():
    if not DATA.is_dir():
        pytest.skip(f"no real recordings in {DATA}; DBNN_TEST_DATA names their folder")
    return DATA


@pytest.fixture(scope="session")
def backbone():
    try:
        return fetch_backbone()
    except BundleError as error:
        pytest.skip(str(error))


@pytest.fixture
def dbnn(capsys):
    """Runs a command; returns what it printed, or with ``fails``, its error. ``status`` is another exit."""

    def run(*arguments, fails=False, status=0):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert code == (status or int(fails)), err
        return err[err.index("dbnn: error: ") :] if fails else out

    return run


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def folder(tmp_path, drive):
    return write_folder(tmp_path / "drive", drive)


@pytest.fixture
def imported(tmp_path, drive):
    model = briefly_trained(outside_models.Net(), drive)
    return import_model(model, tmp_path / "mine", classes=CAMVID.names, size=SMALL).path


@pytest.fixture
def gpu(monkeypatch):
    """The device auto becomes the simulated one."""
    monkeypatch.setattr(devices, "_best_device", lambda: DEVICE)
    monkeypatch.setitem(vars(BACKENDS["torch"]), "devices", ("cpu", DEVICE.type))
