"""A bundle: a folder with a manifest and the safetensors files that it names.

Tensor files are named after their content, so a change writes new files beside the old
ones and takes effect in one step, when the manifest is replaced.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import safetensors.torch
from torch import Tensor

from dbnn_ros.io.manifest import Manifest
from dbnn_ros.util.atomic import write_atomically
from dbnn_ros.util.errors import BundleError
from dbnn_ros.util.text import read_text

DEFAULT_BUNDLE = Path(__file__).resolve().parents[1] / "model" / "shipped" / "default"
SHIPPED = {
    "default": ("streets, on a CPU", "research only, like the street data that it learnt from"),
    "large": (
        "streets, on a GPU or offline",
        "research only, like the street data; its backbone is Apache-2.0",
    ),
    "indoor": (
        "indoor floors, on a CPU",
        "Apache-2.0, like its backbone; it learnt from freely licensed frames",
    ),
}
"""The models in the package: what each is for, and its licence."""
MANIFEST = "manifest.json"

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> Bundle:
        """Read the manifest of a bundle: a folder, the name of a shipped one, or the default."""
        folder = Path(path).expanduser() if path else DEFAULT_BUNDLE
        if is_shipped_name(folder):
            folder = DEFAULT_BUNDLE.with_name(str(folder).lower())
        if not folder.exists():
            named = "" if len(folder.parts) > 1 else f"; the shipped ones are {', '.join(SHIPPED)}"
            raise BundleError(f"the bundle {folder.absolute()} does not exist{named}")
        if not (folder / MANIFEST).is_file():
            raise BundleError(
                f"{folder} is not a bundle, which is a folder with a {MANIFEST}; "
                "make one with 'dbnn import' or 'dbnn train'"
            )
        try:
            return cls(folder, Manifest.from_json(read_text(folder / MANIFEST)))
        except (OSError, ValueError) as error:
            raise BundleError(f"cannot use {folder / MANIFEST}: {error}") from error

    @property
    def digest(self) -> str:
        """Identifies the weights, posterior and calibration together."""
        return hashlib.sha256(self.manifest.to_json().encode()).hexdigest()

    def read(self, role: str) -> dict[str, Tensor]:
        """The tensors of one file (such as weights or posterior), checked against its hash."""
        return {name: value.clone() for name, value in self.view(role).items()}

    def view(self, role: str) -> dict[str, Tensor]:
        """The same, mapped from the file. Copy what you keep: the file may be overwritten."""
        entry = self.manifest.files.get(role)
        if entry is None:
            raise BundleError(f"the manifest of {self.path} names no {role} file")
        file = _file(self.path, entry)
        try:
            if checksum(file) != entry["sha256"]:
                raise BundleError(f"{file} is damaged: its checksum differs from the manifest's")
            return safetensors.torch.load_file(file)
        except OSError as error:
            cause = error.strerror or error
            raise BundleError(f"cannot read the bundle's {role}, {file}: {cause}") from error

    @classmethod
    def write(cls, path: Path, manifest: Manifest, **tensors: Tensors | None) -> Bundle:
        """Store a manifest with new tensors for some roles; None removes a role's file."""
        before, files = _named_files(path), dict(manifest.files)
        for role in files.keys() - tensors.keys():
            if not _file(path, files[role]).is_file():
                raise BundleError(
                    f"the {role} of {path} changed while this ran, so nothing is written; run it again"
                )
        created = not path.exists()
        added: set[Path] = set()
        try:
            path.mkdir(parents=True, exist_ok=True)
            for role, content in tensors.items():
                files.pop(role, None)
                if content is not None:
                    data = serialise(content)
                    digest = hashlib.sha256(data).hexdigest()
                    files[role] = {"name": f"{role}-{digest[:12]}.safetensors", "sha256": digest}
                    added.add(file := _file(path, files[role]))
                    write_atomically(file, data)
            bundle = cls(path, replace(manifest, files=files))
            write_atomically(path / MANIFEST, bundle.manifest.to_json().encode())
        except BaseException as error:
            _remove(added - _named_files(path))
            if created and path.is_dir() and not any(path.iterdir()):
                path.rmdir()
            if isinstance(error, OSError):
                raise BundleError(f"cannot write the bundle {path}: {error.strerror}") from error
            raise
        _remove(before - {_file(path, entry) for entry in files.values()})
        return bundle


def _file(folder: Path, entry: Mapping[str, object]) -> Path:
    return folder / Path(str(entry["name"])).name


def _named_files(folder: Path) -> set[Path]:
    """Those of the manifest that is now on disk."""
    try:
        return {_file(folder, entry) for entry in Bundle.open(folder.absolute()).manifest.files.values()}
    except BundleError:
        return set()


def _remove(files: set[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)


def is_shipped_name(path: Path) -> bool:
    """A folder of that name comes first."""
    return str(path).lower() in SHIPPED and not path.is_dir()


def checksum(file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def serialise(tensors: Tensors, metadata: dict[str, str] | None = None) -> bytes:
    # Safetensors refuses strided tensors and tensors that share memory, as tied weights do.
    packed = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    return safetensors.torch.save(packed, metadata)


def check_new_bundle(path: Path, overwrite: bool) -> None:
    """Refuse, before any long work, a place where a new bundle would destroy something."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path / MANIFEST).is_file():
        raise BundleError(f"{path} exists and is not a bundle; choose another place")
    if not overwrite:
        raise BundleError(
            f"the bundle {path} exists; pass --overwrite (in Python, overwrite=True) to replace it"
        )
