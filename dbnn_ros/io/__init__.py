"""Keeps the import path that release 0.1 documented."""
