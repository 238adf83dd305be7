"""Errors whose message is meant for the user. Libraries raise them; entry points report them."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class DbnnError(Exception):
    """Something that the user can put right; the message says what."""


class SettingError(DbnnError, ValueError):
    """A setting is unknown, of the wrong type or out of range."""


class BundleError(DbnnError):
    """A bundle or model is missing, damaged or unfit for the job."""


class SourceError(DbnnError):
    """A bag, video, folder or label file cannot be read."""


class FrameError(DbnnError, ValueError):
    """One frame cannot be used; the stream may go on."""


class GeometryError(DbnnError):
    """One frame cannot be placed on the ground. Its images are still good."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest known name, or nothing if none is near."""
    nearest = get_close_matches(word.lower(), list(known), n=1)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""
