"""Trains a segmentation network: ``dbnn train``."""
