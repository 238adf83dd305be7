"""Errors, class lists, the declaration of settings, and small helpers that every part uses."""
