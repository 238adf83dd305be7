"""Environment variables for DDS. Needs no rclpy, since they must be set before it starts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

PROFILE = Path(__file__).with_name("fastdds_large_images.xml")
_LOOPBACK_PROFILE = PROFILE.with_name("fastdds_loopback.xml")
_PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")


def _naming(profile: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Fast DDS reads the second variable up to Jazzy. From Kilted (rclpy 9) it warns about it."""
    try:
        recent = int(metadata.version("rclpy").partition(".")[0]) >= 9
    except metadata.PackageNotFoundError:
        recent = False
    only_first = recent and _PROFILE_VARIABLES[1] not in environment
    return dict.fromkeys(_PROFILE_VARIABLES[: 1 if only_first else 2], str(profile))


def large_image_profile(environment: Mapping[str, str]) -> dict[str, str]:
    """What to set for the shipped Fast DDS profile: nothing, where the user has their own, has chosen
    transports, or uses another middleware.

    Humble's ROS_LOCALHOST_ONLY counts as their own, as the profile's UDP would get around it.
    """
    theirs = any(environment.get(name) for name in (*_PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"))
    if (
        theirs
        or "fastrtps" not in (environment.get("RMW_IMPLEMENTATION") or "fastrtps")
        or environment.get("ROS_LOCALHOST_ONLY") == "1"
        or Path("DEFAULT_FASTDDS_PROFILES.xml").exists()
    ):
        return {}
    local = environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "").upper() == "LOCALHOST"
    return _naming(_LOOPBACK_PROFILE if local else PROFILE, environment)


def transport_advice(middleware: str) -> str:
    """How to stop losing large images."""
    if "fastrtps" not in middleware:
        return f"use a reliable or compressed topic, or raise the buffers of {middleware}"
    return (
        f"start the camera with {' and '.join(_PROFILE_VARIABLES)} set to the profile {PROFILE}, "
        "or use a compressed topic"
    )


def private_network() -> dict[str, str]:
    """What keeps a demo, test or benchmark on this machine and out of a running robot's domain."""
    taken = os.environ.get("ROS_DOMAIN_ID", "0")
    domain = next(number for number in (60 + os.getpid() % 40, 59) if str(number) != taken)
    scope = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": "", "ROS_DISCOVERY_SERVER": ""}
    if os.environ.get("ROS_DISTRO") == "humble":
        scope["ROS_LOCALHOST_ONLY"] = "1"
    return {"ROS_DOMAIN_ID": str(domain), **scope, **_naming(_LOOPBACK_PROFILE, os.environ)}
