"""Bundles, the image codec, frame sources and writers. Needs no ROS."""
