"""``dbnn learn``: a finished bundle from a few labels, from depth or lidar, or from the path driven."""
