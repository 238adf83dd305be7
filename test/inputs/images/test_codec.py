import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from dbnn_ros import FrameError
from dbnn_ros.images import codec
from dbnn_ros.images.compressed import decode_message

RGB = np.full((6, 8, 3), (200, 90, 30), np.uint8)
Y, U, V = 116, 85, 181  # That colour in BT.601.


def raw(pixels, encoding, padding=0, big_endian=False, **fields):
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    rows = (rows.astype(">u2") if big_endian else rows).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    shape = {"height": pixels.shape[0], "width": pixels.shape[1], "step": rows.shape[1]}
    return SimpleNamespace(
        **shape | {"encoding": encoding, "is_bigendian": big_endian, "data": rows.tobytes()} | fields
    )


def compressed(pixels, form, suffix=".png"):
    return SimpleNamespace(format=form, data=cv2.imencode(suffix, pixels)[1].tobytes())


def mosaic(pattern):
    cell = np.array([RGB[0, 0, "rgb".index(colour)] for colour in pattern], np.uint8).reshape(2, 2)
    return np.tile(cell, (3, 4))


def planar(first, second):
    return np.vstack([np.full((6, 8), Y), np.tile([first, second], (3, 4))]).astype(np.uint8)


ALPHA = np.full((6, 8, 1), 255, np.uint8)
COLOUR = {
    "rgb8": RGB,
    "bgr8": RGB[..., ::-1],
    "8UC3": RGB[..., ::-1],
    "rgba8": np.dstack([RGB, ALPHA]),
    "bgra8": np.dstack([RGB[..., ::-1], ALPHA]),
    "rgb16": RGB.astype(np.uint16) * 257,
    "bgr16": RGB[..., ::-1].astype(np.uint16) * 257,
    **dict.fromkeys(("yuv422", "uyvy"), np.tile(np.uint8([[U, Y], [V, Y]]), (6, 4, 1))),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), np.tile(np.uint8([[Y, U], [Y, V]]), (6, 4, 1))),
    "nv12": planar(U, V),
    "nv21": planar(V, U),
    **{f"bayer_{pattern}8": mosaic(pattern) for pattern in codec.BAYER},
    **{f"bayer_{pattern}16": mosaic(pattern).astype(np.uint16) * 256 for pattern in codec.BAYER},
}


@pytest.mark.parametrize("encoding", COLOUR)
@pytest.mark.parametrize("padding", [0, 3])
def test_true_colours(encoding, padding):
    picture = decode_message(raw(COLOUR[encoding], encoding, padding, height=6))
    assert (picture.shape, picture.dtype) == (RGB.shape, np.uint8)
    assert np.abs(picture.astype(int) - RGB).max() <= 3


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("big_endian", [False, True])
def test_deep_mono_is_the_same_picture_as_mono8(bits, big_endian):
    grey = np.arange(0, 250, 10, dtype=np.uint8).reshape(5, 5)
    deep = raw(grey.astype(np.uint16) << (bits - 8), "mono16", 1, big_endian)
    for encoding in ("mono8", "8UC1"):
        assert np.array_equal(decode_message(deep, bits), decode_message(raw(grey, encoding)))
    assert np.array_equal(decode_message(deep, bits)[..., 1], grey)


@pytest.mark.parametrize(
    "message, expected",
    [
        (compressed(RGB[..., ::-1], "jpg", ".jpg"), RGB),
        (compressed(RGB[..., ::-1], "png"), RGB),
        (compressed(COLOUR["bgr16"], "bgr16; png compressed bgr16"), RGB),
        (compressed(RGB[..., ::-1], "rgb8; jpeg compressed bgr8", ".jpg"), RGB),
        (compressed(RGB, "rgb8; jpeg compressed rgb8", ".jpg"), RGB),
        (compressed(RGB[..., 1], "mono8; jpeg compressed ", ".jpg"), RGB * 0 + 90),
        (compressed(mosaic("rggb"), "bayer_rggb8; jpeg compressed ", ".jpg"), RGB),
        (compressed(mosaic("rggb"), "bayer_rggb8; png compressed mono8"), mosaic("rggb")[..., None]),
    ],
)
def test_compressed_formats(message, expected):
    assert np.abs(decode_message(message).astype(int) - expected).max() <= 6


def declaring(side):
    """A small PNG whose header claims a huge picture."""
    data = compressed(RGB, "png").data
    chunk = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return SimpleNamespace(
        format="png", data=data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]
    )


NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    "message, words",
    [
        (raw(RGB, "rgb8", data=bytes(100)), "holds 100 bytes"),
        (raw(RGB, "rgb8", step=5), "step is 5"),
        (raw(RGB, "rgb8", width=0), "empty"),
        (raw(RGB, "rgb8", width=2**31, height=2**31), "too large"),
        (raw(RGB, "32FC1"), "32FC1 is a depth image"),
        (raw(RGB, "cmyk"), "'cmyk' is not supported"),
        (compressed(RGB, "16UC1; compressedDepth"), "depth image"),
        (compressed(RGB, "h264"), "'h264' is a video stream"),
        (SimpleNamespace(format="jpeg", data=compressed(NOISE, "", ".jpg").data[:1500]), "JPEG is truncated"),
        (SimpleNamespace(format="png", data=compressed(NOISE, "").data[:1500]), "PNG is truncated"),
        (SimpleNamespace(format="jpeg", data=b""), "no JPEG"),
        (declaring(9000), "too large"),
        (declaring(60000), "too large"),
    ],
)
def test_refusals_name_their_cause(message, words):
    with pytest.raises(FrameError, match=words):
        decode_message(message)


def test_random_headers_and_buffers_give_a_picture_or_a_frame_error():
    rng = np.random.default_rng(0)
    encodings = [*COLOUR, "mono8", "mono16", "16UC1", "", "\0"]
    files = [
        compressed(NOISE, "", suffix).data for suffix in (".jpg", ".png", ".bmp", ".tiff", ".webp", ".ppm")
    ]
    pictures = 0
    for trial in range(6000):
        if trial % 3:
            height, width, step = (
                int(rng.choice([rng.integers(n), rng.integers(2**32)], p=[0.95, 0.05])) for n in (9, 9, 70)
            )
            data = rng.bytes(int(rng.integers(700)))
            message = raw(RGB, str(rng.choice(encodings)), height=height, width=width, step=step, data=data)
            message.is_bigendian = int(rng.integers(3))
        else:
            data = bytearray(files[rng.integers(len(files))])
            for place in rng.integers(0, rng.choice([40, 700]), rng.integers(4)):
                data[place] = rng.integers(256)
            form = str(rng.choice(["jpeg", "bayer_bggr8; png compressed", "rgb8; jpeg compressed rgb8"]))
            message = SimpleNamespace(
                format=form, data=bytes(data[: rng.choice([len(data), rng.integers(900)])])
            )
        try:
            picture = decode_message(message, int(rng.integers(8, 17)))
        except FrameError:
            continue
        pictures += 1
        assert picture.dtype == np.uint8 and picture.shape[2] == 3 and picture.size
    assert 1000 < pictures < 5000
