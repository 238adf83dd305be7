"""Frames that would decode to a picture, but not to the right one."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from dbnn_ros import FrameError
from dbnn_ros.data.recordings.bag_writer import BAG
from dbnn_ros.images.compressed import decode_message

END = b"\xff\xd9"


def jpeg(rgb, restarts=0):
    return cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_RST_INTERVAL, restarts])[1].tobytes()


def decoded(data):
    return decode_message(SimpleNamespace(format="jpeg", data=data))


def raw(pixels, encoding, bit_depth=16, **fields):
    message = BAG.image(BAG.header(0, ""), pixels, encoding)
    return decode_message(SimpleNamespace(**vars(message) | fields), bit_depth)


def padded_header(data):
    return data.replace(b"\xff\xda", b"\0\0\0\xff\xda", 1)


@pytest.mark.parametrize("restarts", [0, 1, 8])
def test_a_jpeg_that_lost_any_part_is_refused(frames, restarts):
    whole, rng = jpeg(frames[0], restarts), np.random.default_rng(0)
    for _ in range(40):
        start = int(rng.integers(700, len(whole) - 900))
        for rest in (whole[start + int(rng.integers(400, 800)) :], END):
            with pytest.raises(FrameError, match="damaged"):
                decoded(whole[:start] + rest)
    with pytest.raises(FrameError, match="missing"):
        decoded(padded_header(whole[:1500] + END))


@pytest.mark.parametrize("restarts", [0, 8])
def test_padding_does_no_harm(frames, restarts):
    whole = jpeg(frames[0], restarts)
    expected = cv2.imdecode(np.frombuffer(whole, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    forms = [whole, whole + bytes(999), whole[:-2] + bytes(999) + END, whole[:-2] + b"stray bytes, too" + END]
    forms += [padded_header(whole), whole.replace(b"\xff\xd1", bytes(20) + b"\xff\xd1")]
    for data in forms:
        assert np.abs(decoded(data).astype(int) - expected).max() <= 1


def test_a_buffer_that_belies_its_encoding_is_refused_by_cause(frames):
    rgb = frames[0]
    grey, rgba = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    deep = grey.astype(np.uint16) * 16 + np.random.default_rng(0).integers(0, 16, grey.shape, np.uint16)
    mosaic = np.take_along_axis(
        rgb // np.uint8([1, 2, 4]), np.tile([[0, 1], [1, 2]], (48, 64))[..., None], 2
    )[..., 0]
    yuyv = np.dstack([grey, np.full_like(grey, 120)])
    cases = {
        "4 bytes a pixel": lambda: raw(rgba, "rgb8"),
        "4 bytes a pixel, and bgr8": lambda: raw(rgba, "bgr8", step=3 * 128),
        "3 bytes a pixel": lambda: raw(rgb, "mono8"),
        "2 bytes a pixel": lambda: raw(yuyv, "mono8"),
        "is a JPEG": lambda: raw(rgb, "rgb8", data=jpeg(rgb).ljust(rgb.size, b"\0")),
        "swapped": lambda: raw(yuyv, "uyvy"),
        "Bayer": lambda: raw(mosaic, "mono8"),
        "byte order": lambda: raw(deep, "mono16", 12, is_bigendian=1),
        "12 bits, and bit_depth is 16": lambda: raw(deep, "mono16"),
        "12 bits, and bit_depth is 10": lambda: raw(deep, "mono16", 10),
    }
    for words, case in cases.items():
        with pytest.raises(FrameError, match=words):
            case()
    assert np.array_equal(raw(deep, "mono16", 12)[..., 0], grey)
    assert raw(yuyv, "yuyv").shape == raw(mosaic, "bayer_rggb8").shape == rgb.shape
    for pixels, encoding in ((grey, "mono8"), (rgb, "rgb8"), (mosaic, "bayer_rggb8"), (yuyv, "yuyv")):
        half = raw(np.hstack([pixels, pixels]), encoding, width=128)  # The left of a stereo pair.
        assert np.array_equal(half, raw(pixels, encoding))
