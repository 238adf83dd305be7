"""Measures speed and memory: ``dbnn bench``."""
