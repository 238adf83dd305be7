"""Recordings with their labels, and augmentation for training."""
