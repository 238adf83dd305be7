"""Configuration for Nav2. It needs no ROS."""
