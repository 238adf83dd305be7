"""Seeded changes to real frames for training: things that are objects, and things that only look it."""
