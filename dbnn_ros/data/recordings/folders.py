"""Folders of images as sources, with their labels: plain, CamVid and Cityscapes layouts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from dbnn_ros.data.recordings.coco import Coco, find_coco
from dbnn_ros.data.recordings.frames import Frame, Loader, Source
from dbnn_ros.data.recordings.label_map import Grouping
from dbnn_ros.data.recordings.options import SourceOptions
from dbnn_ros.data.recordings.schemes import CAMVID_SCHEME, CITYSCAPES_SCHEME, Scheme, read_scheme
from dbnn_ros.images.codec import notice
from dbnn_ros.images.compressed import decode_file
from dbnn_ros.util.classes import CAMVID
from dbnn_ros.util.conventions import NANOSECONDS
from dbnn_ros.util.errors import FrameError, SourceError

_JPEG_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".jpe"}
IMAGE_SUFFIXES = {*_JPEG_SUFFIXES, ".png", ".bmp", ".tif", ".tiff", ".webp", ".pnm", ".ppm", ".pgm"}
DEFAULT_RATE = 15.0
_OTHER_PICTURES = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".gif", ".exr", ".dng"}
_MASK_NAME = re.compile(r"(.+?)(?:[_.-](?:mask|labels?|labelids|seg|gt|l))?", re.IGNORECASE)
_CLASS_LIST = "_classes.csv"
"""Roboflow exports this beside its images and masks."""

# These data sets name a file after its sequence and its frame number at a known rate.
_CAMVID_NAME = re.compile(r"(0001TP|0006R0|0016E5|Seq05VD)_f?(\d+)")
_CITYSCAPES_NAME = re.compile(r"(.+_\d+)_(\d+)_leftImg8bit")
_NUMBERED = ((_CAMVID_NAME, 30.0), (_CITYSCAPES_NAME, 17.0))
_CITYSCAPES_FOLDERS = ("leftImg8bit", "leftImg8bit_sequence")


def natural_order(path: Path) -> list[tuple[int, str]]:
    """A sort key under which ``frame2`` comes before ``frame10``."""
    # The digits of a decimal fraction, as in a stamp of 12.25 s, keep their order as text.
    parts = re.findall(r"(\d+)(\.\d+(?![\d.]))?|(\D+)", str(path.with_suffix("")).lower())
    return [(int(number), fraction) if number else (-1, text) for number, fraction, text in parts]


def list_images(folder: Path, pattern: str = "*") -> list[Path]:
    images = (
        path
        for path in folder.glob(pattern)
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and path.is_file()
    )
    return sorted(images, key=natural_order)


def open_images(path: Path, options: SourceOptions) -> Source:
    """A folder of images, or one image."""
    folder = path.parent if path.is_file() else path
    if path.is_file():
        images = [path]
    elif cityscapes := _cityscapes_root(folder):
        images = list_images(_with_sequences(folder, cityscapes), "**/*_leftImg8bit.*")
    else:
        below = _child(folder, "images")
        images = list_images(below if below.is_dir() else folder)
        images = images or list_images(below, "*/*")  # CVAT adds a folder for the subset.
    images, beside = _set_masks_apart(images)
    if path.is_dir() and (others := [f for f in folder.iterdir() if f.suffix.lower() in _OTHER_PICTURES]):
        notice(f"{len(others)} pictures such as {others[0]} are left out; convert them to PNG or JPEG")
    if not images:
        inside = sorted(child.name for child in folder.iterdir() if child.is_dir())[:8]
        hint = f"; name one of the folders in it ({', '.join(inside)})" if inside else ""
        if find_coco(folder):
            hint = "; it has COCO labels, so name the pictures' folder, and give this one as --labels"
        raise SourceError(f"{folder} holds no images and no bag{hint}")

    if options.classes and (coco := find_coco(options.labels or folder)):
        grouping, loaders, unmatched = _coco_labels(folder, coco, images, options)
    else:
        grouping, loaders, unmatched = _picture_labels(folder, images, beside, options)
    frames = []
    for index, image in enumerate(images):
        sequence, seconds = _place_in_time(image, index, options.rate)
        rgb = partial(_read_image, image, options.bit_depth)
        stamp = round(seconds * NANOSECONDS)
        frames.append(Frame(index, image.stem, stamp, sequence, rgb, loaders.get(image)))
    steps = [step for step in np.diff([frame.stamp for frame in frames]) if step > 0]
    rate = 1 / float(np.median(steps)) if steps else DEFAULT_RATE
    return Source(
        str(path),
        lambda _: iter(frames),
        len(frames),
        rate,
        grouping=grouping,
        unmatched_labels=lambda: unmatched,
    )


_Labels = tuple[Grouping | None, Mapping[Path, Loader], int]
"""What they tell apart, each image's labels, and how many more may be meant for the other images."""


def _coco_labels(folder: Path, files: list[Path], images: list[Path], options: SourceOptions) -> _Labels:
    if not options.labels and (masks := _labels_folder(folder, options)):
        raise SourceError(
            f"{folder} has labels in {files[0].name} and in {masks.name}/; remove the one that is out of date"
        )
    coco = Coco(files)
    reader = replace(options, label_classes=None).label_reader(coco.scheme)

    def read(stem: str) -> np.ndarray:
        return reader.convert(coco.read(stem), stem)

    loaders = {image: partial(read, image.stem) for image in images if image.stem in coco.stems}
    if not loaders:
        raise SourceError(f"no picture that {files[0]} labels, such as {min(coco.stems)}, is in {folder}")
    return reader.grouping, loaders, min(len(coco.stems), len(images)) - len(loaders)


def _picture_labels(
    folder: Path, images: list[Path], beside: dict[Path, Path], options: SourceOptions
) -> _Labels:
    if options.classes and (place := _labels_folder(folder, options)):
        files, scheme, unmatched = _find_labels(place, images, options)
    elif options.classes and beside and (options.label_classes or (folder / _CLASS_LIST).is_file()):
        files, scheme, unmatched = beside, read_scheme(options.label_classes or folder / _CLASS_LIST), 0
    else:
        if beside:
            notice(
                f"{len(beside)} masks such as {min(beside.values())} are no frames, and are left out; "
                "--label-classes makes them the labels"
            )
        return None, {}, 0
    reader = options.label_reader(scheme)
    reader.survey(list(files.values()))
    return reader.grouping, {image: partial(reader.read, file) for image, file in files.items()}, unmatched


def _set_masks_apart(pictures: list[Path]) -> tuple[list[Path], dict[Path, Path]]:
    """The frames, and the masks that lie beside some: ``a_mask.png``, or an ``a.png`` of ids, beside
    ``a.jpg``."""
    by_stem: dict[Path, list[Path]] = {}
    for picture in pictures:
        by_stem.setdefault(picture.with_suffix(""), []).append(picture)
    masks = {}
    for mask in (picture for picture in pictures if picture.suffix.lower() == ".png"):
        stem = _image_stem(mask)
        for image in by_stem.get(mask.parent / stem, ()):
            if image != mask and (stem != mask.stem or (_holds_ids(mask) and not _holds_ids(image))):
                masks[image] = mask
    apart = set(masks.values())
    return [picture for picture in pictures if picture not in apart], masks


def _image_stem(mask: Path) -> str:
    match = _MASK_NAME.fullmatch(mask.stem)
    return match[1] if match else mask.stem


def _holds_ids(picture: Path) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(picture) as image:
        return image.mode in ("1", "L", "P")
    return False


def _read_image(path: Path, bit_depth: int) -> np.ndarray:
    try:
        return decode_file(path.read_bytes(), bit_depth)
    except (OSError, FrameError) as error:
        raise FrameError(f"{path.name}: {error}") from error


def _place_in_time(image: Path, index: int, rate: float | None) -> tuple[str, float]:
    if rate is None:
        for pattern, native_rate in _NUMBERED:
            if match := pattern.fullmatch(image.stem):
                return match[1], int(match[2]) / native_rate
    return "camera", index / (rate or DEFAULT_RATE)


def _cityscapes_root(folder: Path) -> Path | None:
    """The ``leftImg8bit`` folder above a split or a city."""
    return next((up for up in folder.absolute().parents[:2] if up.name in _CITYSCAPES_FOLDERS), None)


def _with_sequences(folder: Path, root: Path) -> Path:
    """The same split in the package that also holds each labelled frame's neighbours, if present."""
    sequences = root.with_name("leftImg8bit_sequence") / folder.absolute().relative_to(root)
    return sequences if sequences.is_dir() else folder


def related_folders(path: Path, options: SourceOptions) -> list[Path]:
    """Where else a source of images reads from: its labels, and its neighbouring frames."""
    folder = path.parent if path.is_file() else path
    root = _cityscapes_root(folder)
    found = (_labels_folder(folder, options), _with_sequences(folder, root) if root else None)
    return [place for place in found if place]


def _child(folder: Path, name: str) -> Path:
    """The folder of that name, in the case in which it was typed."""
    spellings = (folder / spelt for spelt in (name, name.title(), name.upper()))
    return next((path for path in spellings if path.is_dir()), folder / name)


def has_label_folder(spec: str) -> bool:
    folder = Path(spec.partition("@")[0]).expanduser()
    return folder.is_dir() and bool(_labels_folder(folder, SourceOptions()) or find_coco(folder))


def _labels_folder(folder: Path, options: SourceOptions) -> Path | None:
    """The one that the user named, else the one that the layout puts beside the images."""
    folder = folder.absolute()
    candidates = [folder.parent / f"{folder.name}annot", _child(folder, "labels")]
    if folder.name.lower() == "images":
        candidates.append(_child(folder.parent, "labels"))
    if root := _cityscapes_root(folder):
        candidates.append(root.with_name("gtFine") / folder.relative_to(root))
    return options.labels or next((path for path in candidates if path.is_dir()), None)


def _find_labels(
    place: Path, images: list[Path], options: SourceOptions
) -> tuple[dict[Path, Path], Scheme | None, int]:
    """Each image's labels, their scheme, and how many more labels may be meant for the other images."""
    if not place.is_dir():
        raise SourceError(f"the label folder {place} does not exist")

    if _CITYSCAPES_NAME.fullmatch(images[0].stem):
        masks = list_images(place, "**/*_gtFine_labelIds.png")
        by_stem = {file.stem.replace("gtFine_labelIds", "leftImg8bit"): file for file in masks}
        scheme: Scheme | None = CITYSCAPES_SCHEME
    else:
        frames = set(map(Path.absolute, images))
        masks = [file for file in list_images(place) if file.absolute() not in frames]
        by_stem = {_image_stem(file): file for file in masks} | {file.stem: file for file in masks}
        is_camvid = _CAMVID_NAME.fullmatch(images[0].stem) or options.classes == CAMVID
        scheme = CAMVID_SCHEME if is_camvid and place.name.endswith("annot") else None
    files = {image: by_stem[image.stem] for image in images if image.stem in by_stem}
    # A name may differ in letter case, or end in the " (1)" of a second download, if only one label fits.
    spare: dict[str, set[Path]] = {}
    taken, stems = set(files.values()), Counter(image.stem.casefold() for image in images)
    for stem, file in by_stem.items():
        if file not in taken:
            spare.setdefault(re.sub(r" \(\d+\)$", "", stem).casefold(), set()).add(file)
    for image in images:
        if image not in files and len(spare.get(key := image.stem.casefold(), ())) == stems[key] == 1:
            files[image] = spare[key].pop()
    if not files:
        raise SourceError(
            f"no file in {place} matches an image by name; {images[0].name} needs {images[0].stem}.png"
        )
    unmatched = min(len({*by_stem.values()} - {*files.values()}), len(images) - len(files))
    if unmatched:
        notice(f"{unmatched} labels in {place} match no image by name, and are left out")
    return files, scheme, unmatched
