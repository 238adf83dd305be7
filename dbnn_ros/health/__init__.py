"""Checks on the camera itself: a covered, dirty, noisy or frozen picture."""
