"""Frames and labels from bags, videos and folders."""
