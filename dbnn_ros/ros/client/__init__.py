"""Drives a running node from outside, as a camera and a subscriber would."""
