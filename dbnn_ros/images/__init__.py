"""Bytes to pictures and back, and operations on pictures. Nothing here opens a file."""
