"""Turns other people's models into bundles."""
