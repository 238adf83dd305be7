"""The rendered drive that the demo and the tests use."""

RENDERED_CAMERA_HEIGHT = 1.4
"""Metres. It stands here so that a launch file can read it without OpenCV."""
