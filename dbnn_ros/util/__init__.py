"""Errors, class lists, and small helpers that every part uses."""
