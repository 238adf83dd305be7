"""Architectures, and adapters for users' models."""
