"""Adds uncertainty to a trained network: ``dbnn fit``, ``calibrate`` and ``sample``."""
