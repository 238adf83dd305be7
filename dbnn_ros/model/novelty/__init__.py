"""Novelty: how surely a pixel belongs to none of the classes, from the features of the same pass."""
