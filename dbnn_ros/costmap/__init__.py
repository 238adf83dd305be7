"""From pixels to metres: free ground, obstacles and a speed limit. Arrays only, with no ROS."""
